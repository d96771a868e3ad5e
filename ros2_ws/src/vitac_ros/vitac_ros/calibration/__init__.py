"""The parts of calibration that need the live rig."""
