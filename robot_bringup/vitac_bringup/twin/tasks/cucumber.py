"""Cucumber peeling: a held peeler takes off a strip of skin, but only within a band of force."""

from typing import ClassVar

import numpy as np

from vitac_bringup.twin.hand import Hand, Moves, shifted
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.shapes import HIDDEN, MARKS, Stage
from vitac_bringup.twin.start import Region
from vitac_bringup.twin.tasks.task import Task
from vitac_wm.geometry import poses

SKIN, FLESH = (0.13, 0.42, 0.14), (0.86, 0.95, 0.68)
ORANGE, STEEL, WOOD = (0.98, 0.5, 0.1), (0.8, 0.82, 0.85), (0.5, 0.36, 0.24)
RADIUS_M, STRIP_M, PATCHES = 0.016, 0.072, 18
# Below the band the blade skates; above it, it digs in.
FORCE_BAND_N = (3.0, 12.0)
PEELED_SHARE = 0.8


class Cucumber(Task, called="cucumber"):
    regions: ClassVar = {
        "peeler": Region((0.5, 0.085, 0), (0.02, 0.01, 0.25)),
        "cucumber": Region((0.5, -0.04, 0), (0.02, 0.01, 0.2)),
    }
    mistakes: ClassVar = ("missed", "dropped", "askew", "light", "light", "heavy", "short")

    def __init__(self) -> None:
        self.peeled = np.zeros(PATCHES, bool)
        self._cutting_at: float | None = None

    def build(self, stage: Stage) -> None:
        peeler = stage.loose("peeler", height=0.004)
        peeler.box((0, 0, 0.04), (0.014, 0.016, 0.048), ORANGE, density=1500)
        peeler.box((0, 0, 0.012), (0.032, 0.008, 0.008), ORANGE)
        # The blade sinks in a little; a rigid one would chatter as it slides.
        yielding = {"solimp": (0.93, 0.95, 0.001, 0.5, 2), "priority": 1, "density": 5000}
        peeler.box((0, 0, 0.004), (0.028, 0.005, 0.008), STEEL, name="blade", **yielding)
        peeler.site("grip", (0, 0, 0.055))
        peeler.site("tip", (0, 0, 0))
        stage.fixed("stand", "peeler").pocket((0.046, 0.03, 0.018), (0.036, 0.011, 0.014), WOOD)
        # A tray's rim keeps the cucumber from rolling, as the other hand would.
        hollow = (2 * RADIUS_M + 0.001, 0.1 + 2 * RADIUS_M + 0.001, 0.015)
        stage.fixed("tray", "cucumber").pocket((0.05, 0.15, 0.018), hollow, WOOD)
        cucumber = stage.loose("cucumber", height=RADIUS_M + 0.003)
        cucumber.capsule((0, -0.05, 0, 0, 0.05, 0), RADIUS_M, SKIN)
        # A flat underside, so that pressing off centre does not spin it.
        cucumber.box((0, 0, -0.012), (0.02, 0.1, 0.008), SKIN)
        for index, y in enumerate(STRIP_M * (0.5 - (np.arange(PATCHES) + 0.5) / PATCHES)):
            size, unseen = (0.014, STRIP_M / PATCHES, 0.002), {"solid": False, "group": HIDDEN}
            cucumber.box((0, y, RADIUS_M - 0.0008), size, FLESH, name=f"patch{index}", **unseen)
        cucumber.site("strip_start", (0, STRIP_M / 2, RADIUS_M))
        cucumber.site("strip_end", (0, -STRIP_M / 2, RADIUS_M))

    def update(self, physics: Physics) -> None:
        start, end, tip = (physics.site(name) for name in ("strip_start", "strip_end", "tip"))
        force_n = physics.contact_force("blade", "cucumber") @ start[:3, 2]
        strip = end[:3, 3] - start[:3, 3]
        at = (tip[:3, 3] - start[:3, 3]) @ strip / (strip @ strip) * PATCHES
        on_top = abs((poses.invert(start) @ tip)[0, 3]) < 0.014
        cutting = on_top and FORCE_BAND_N[0] < force_n < FORCE_BAND_N[1]
        if cutting and self._cutting_at is not None:
            middles = np.arange(PATCHES) + 0.5
            for index in np.flatnonzero((middles - at) * (middles - self._cutting_at) < 0):
                self.peeled[index] = True
                physics.model.geom(f"patch{index}").group = MARKS
        self._cutting_at = at if cutting else None

    def succeeded(self, physics: Physics) -> bool:
        return bool(self.peeled.mean() >= PEELED_SHARE)

    def script(self, hand: Hand, mistake: str | None) -> Moves:
        yield from hand.pick(missing=mistake == "missed")
        depths_m = {"light": (-0.001, 0.001), "heavy": (0.011, 0.013)}
        press_m = hand.rng.uniform(*depths_m.get(mistake or "", (0.004, 0.0062)))
        drift_m = hand.either_way(0.028, 0.04) if mistake == "askew" else hand.either_way(0, 0.003)
        start = shifted(hand.sites()["strip_start"], (0, 0.003, -press_m))
        end = shifted(hand.sites()["strip_end"], (drift_m, -0.005, -press_m))
        if mistake == "short":
            end = poses.interpolate(start, end, hand.rng.uniform(0.3, 0.6))
        yield from hand.carry(shifted(start, (0, 0, press_m + 0.014)), mistake == "dropped")
        yield from hand.bring(start, 0.45)
        yield from hand.wait(0.2)
        yield from hand.bring(end, 1.2)
        yield from hand.wait(0.15)
        yield from hand.rise(0.025, 0.35)
