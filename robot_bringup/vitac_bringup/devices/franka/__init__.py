"""A Franka Panda or FR3."""

from vitac_bringup.devices.franka.driver import Franka, FrankaProbe, probe
from vitac_bringup.devices.franka.settings import checked_options, safe_limits

__all__ = ["Franka", "FrankaProbe", "checked_options", "probe", "safe_limits"]
