"""Poses, kinematics, actions and limits. SI units; a transform `a_T_b` is a 4×4 matrix."""
