"""U-block insertion: both legs of an upturned U go into their holes at once."""

from vitac_bringup.twin.shapes import Stage
from vitac_bringup.twin.tasks.insertion import Insertion

YELLOW, PURPLE = (0.98, 0.78, 0.1), (0.5, 0.33, 0.75)
LEGS_X = (-0.013, 0.013)


class UBlock(Insertion, called="u-block"):
    clearance_m = 0.0025

    def build(self, stage: Stage) -> None:
        piece = stage.loose("piece")
        piece.box((0, 0, 0.053), (0.04, 0.018, 0.014), YELLOW)
        for x in LEGS_X:
            piece.box((x, 0, 0.023), (0.014, 0.018, 0.046), YELLOW)
        piece.site("grip", (0, 0, 0.05))
        piece.site("tip", (0, 0, 0))
        socket = stage.fixed("socket")
        hole = (0.014 + self.clearance_m, 0.018 + self.clearance_m, 0.02)
        socket.pocket((0.072, 0.05, 0.026), hole, PURPLE, LEGS_X)
        socket.site("mouth", (0, 0, 0.026))
        socket.site("seat", (0, 0, 0.006))
