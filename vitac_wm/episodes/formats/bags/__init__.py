"""ROS 2 bags as people have them."""
