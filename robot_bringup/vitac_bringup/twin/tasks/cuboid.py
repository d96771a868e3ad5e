"""Cuboid insertion: a standing block goes into a rectangular hole."""

from vitac_bringup.twin.shapes import Stage
from vitac_bringup.twin.tasks.insertion import Insertion

RED, BLUE = (0.9, 0.22, 0.16), (0.2, 0.45, 0.85)


class Cuboid(Insertion, called="cuboid"):
    clearance_m = 0.003

    def build(self, stage: Stage) -> None:
        piece = stage.loose("piece")
        piece.box((0, 0, 0.032), (0.016, 0.022, 0.064), RED, density=1500)
        piece.site("grip", (0, 0, 0.056))
        piece.site("tip", (0, 0, 0))
        socket = stage.fixed("socket")
        hole = (0.016 + self.clearance_m, 0.022 + self.clearance_m, 0.02)
        socket.pocket((0.052, 0.056, 0.026), hole, BLUE)
        socket.site("mouth", (0, 0, 0.026))
        socket.site("seat", (0, 0, 0.006))
