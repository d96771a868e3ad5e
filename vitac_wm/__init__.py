"""Episodes, the visuo-tactile world model, and its training and evaluation. Needs no ROS."""
