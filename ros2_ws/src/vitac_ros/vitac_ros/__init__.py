"""ROS 2 nodes, which only move bytes to and from plain objects, and what runs them."""
