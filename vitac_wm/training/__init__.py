"""From episodes to a checkpoint: the cache, windows, losses and the loop."""
