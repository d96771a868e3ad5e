"""Sources of commands that a person works: the FACTR leader arm, and the keyboard."""
