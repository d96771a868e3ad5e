"""What the insertion tasks share: pick up a piece, and bring its `tip` to the socket's `seat`."""

from typing import ClassVar

import numpy as np

from vitac_bringup.twin.hand import Hand, Moves, shifted
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.start import Region
from vitac_bringup.twin.tasks.task import Task
from vitac_wm.geometry import poses


class Insertion(Task):
    """The socket has two sites: `mouth` at the top of its holes, and `seat` at their bottom."""

    regions: ClassVar = {"piece": Region((0.5, 0.055, 0)), "socket": Region((0.5, -0.05, 0))}
    mistakes: ClassVar[tuple[str, ...]] = ("missed", "dropped", "jammed", "short", *["askew"] * 4)
    #: The play between piece and hole, across the whole hole.
    clearance_m: ClassVar[float]
    #: How far past the seat the expert aims; the arm's stiffness turns that into force.
    press_m: ClassVar[float] = 0.003

    def succeeded(self, physics: Physics) -> bool:
        seat_T_tip = poses.invert(physics.site("seat")) @ physics.site("tip")
        x, y, height = seat_T_tip[:3, 3]
        return bool(height < 0.0015 and np.hypot(x, y) < 0.005 and seat_T_tip[2, 2] > 0.98)

    def script(self, hand: Hand, mistake: str | None) -> Moves:
        yield from hand.pick(missing=mistake == "missed")
        offset, turn, press_m = hand.sideways(0, self.clearance_m / 5), np.zeros(3), self.press_m
        if mistake == "askew":
            offset = hand.sideways(0.75 * self.clearance_m + 0.001, self.clearance_m + 0.007)
        elif mistake == "jammed":
            turn[2] = hand.either_way(0.25, 0.4)
        elif mistake == "short":
            press_m = self.too_short_m(hand)
        mouth = shifted(hand.sites()["mouth"], offset, turn)
        seat = shifted(hand.sites()["seat"], offset, turn)
        yield from hand.carry(shifted(mouth, (0, 0, 0.014)), dropping=mistake == "dropped")
        yield from hand.bring(shifted(mouth, (0, 0, 0.004)), 0.35)
        yield from hand.wait(0.2)
        yield from hand.bring(shifted(seat, (0, 0, -press_m)), 0.8)
        yield from hand.wait(0.4)

    def too_short_m(self, hand: Hand) -> float:
        return -hand.rng.uniform(0.005, 0.012)
