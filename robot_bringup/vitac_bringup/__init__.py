"""The rig side: the twin, the gate and rig templates. Needs neither torch nor ROS."""
