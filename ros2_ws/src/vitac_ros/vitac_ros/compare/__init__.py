"""Real beside imagined, live: the rig's end of the link to a world model, and what crosses it."""
