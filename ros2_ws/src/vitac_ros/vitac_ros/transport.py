"""How a rig's processes reach each other: large shared memory, and discovery on this computer."""

import os
from pathlib import Path

from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig

PROFILES = Path(__file__).parent / "profiles"
FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")


def environment(rig: Rig) -> dict[str, str]:
    """The variables to add for every process of the rig, other people's drivers included."""
    distribution = _distribution()
    prefix = "FASTRTPS" if distribution in FAST_DDS_2_DISTRIBUTIONS else "FASTDDS"
    local = rig.discovery != "subnet"
    reach = "localhost" if local else "subnet"
    variables = {f"{prefix}_DEFAULT_PROFILES_FILE": str(PROFILES / f"{reach}.xml")}
    # Later distributions warn of the old variable, but still let it overrule the new one.
    if distribution == "humble":
        variables["ROS_LOCALHOST_ONLY"] = str(int(local))
    elif "ROS_LOCALHOST_ONLY" in os.environ:
        variables["ROS_LOCALHOST_ONLY"] = "0"
    variables["ROS_AUTOMATIC_DISCOVERY_RANGE"] = reach.upper()
    if local:
        variables |= {"ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": ""}
    return variables


def across_hosts(rig: Rig) -> Rig:
    """The rig as it is for the two processes between which a remote world model's frames pass."""
    if rig.discovery == "localhost":
        fix = "put `discovery: world_model` in its file, on both hosts"
        raise VitacError(f"rig {rig.name!r} keeps to this computer; {fix}")
    return rig.model_copy(update={"discovery": "subnet"})


def _distribution() -> str:
    """A sourced ROS names itself. The wheels do not, but each has its own rclpy."""
    if sourced := os.environ.get("ROS_DISTRO"):
        return sourced
    from importlib.metadata import distributions

    majors = [wheel.version.split(".")[0] for wheel in distributions(name="ros-rclpy")]
    return "jazzy" if "7" in majors else "kilted"
