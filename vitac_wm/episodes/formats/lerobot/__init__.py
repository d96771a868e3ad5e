"""LeRobot data sets, in and out, without lerobot itself."""
