"""Real beside imagined, live: the rig's end of the link to a world model, and what crosses it."""

#: Beside the real episodes, for their free rollouts.
IMAGINED_FOLDER = "imagined"
