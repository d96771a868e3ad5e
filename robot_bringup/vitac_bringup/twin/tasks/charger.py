"""Charger plugging: two prongs, a millimetre of play, and contacts that take force to seat."""

import mujoco

from vitac_bringup.twin.hand import Hand
from vitac_bringup.twin.shapes import HIDDEN, Stage
from vitac_bringup.twin.tasks.insertion import Insertion

TEAL, STEEL = (0.1, 0.62, 0.6), (0.75, 0.72, 0.6)
WHITE, DARK = (0.97, 0.97, 0.95), (0.35, 0.35, 0.38)
PRONGS_X = (-0.0063, 0.0063)
SEATING_FORCE_N = 8.0


class Charger(Insertion, called="charger"):
    clearance_m = 0.001
    press_m = 0.01

    def build(self, stage: Stage) -> None:
        piece = stage.loose("piece", height=0.006)
        piece.box((0, 0, 0.034), (0.02, 0.026, 0.04), TEAL, density=1800)
        for x in PRONGS_X:
            piece.box((x, 0, 0.007), (0.0025, 0.0065, 0.014), STEEL, density=8000)
        piece.site("grip", (0, 0, 0.046))
        piece.site("tip", (0, 0, 0))
        stage.fixed("stand", "piece").pocket((0.036, 0.036, 0.02), (0.024, 0.014, 0.018), DARK)
        socket = stage.fixed("socket")
        hole = (0.0025 + self.clearance_m, 0.0065 + self.clearance_m, 0.024)
        socket.pocket((0.056, 0.056, 0.026), hole, WHITE, PRONGS_X)
        socket.site("mouth", (0, 0, 0.026))
        socket.site("seat", (0, 0, 0.012))
        # The socket's spring contacts, as a slider that the prongs must push the last 6 mm.
        contacts = stage.fixed("contacts", "socket")
        socket.inserts.append(contacts)
        only_piece = {"contype": 0, "conaffinity": 2, "group": HIDDEN}
        contacts.box((0, 0, 0.014), (0.02, 0.01, 0.008), STEEL, mass=0.01, **only_piece)
        contacts.body.gravcomp = 1
        contacts.body.add_joint(
            type=mujoco.mjtJoint.mjJNT_SLIDE,
            frictionloss=SEATING_FORCE_N,
            armature=1.0,
            solref_friction=(0.008, 1),
            solimp_friction=(0.999, 0.999, 0.001, 0.5, 2),
        )
        for geom in piece.body.geoms:
            geom.contype |= 2

    def too_short_m(self, hand: Hand) -> float:
        """Enough to meet the contacts, but with too little force to seat them."""
        return hand.rng.uniform(-0.003, 0.001)
