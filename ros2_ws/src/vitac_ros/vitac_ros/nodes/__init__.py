"""One module for each process. `vitac_ros.node.run` is how each begins."""
