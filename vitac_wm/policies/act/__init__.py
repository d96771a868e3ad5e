"""ACT, the action-chunking transformer, with touch or without."""
