"""Camera and latency calibration. Needs neither torch nor ROS."""
