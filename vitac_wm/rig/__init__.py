"""The rig file: the only place that names a topic or a size."""

from vitac_wm.rig.channels import Channel, channels
from vitac_wm.rig.schema import Rig, Stream, Task, standard_rig
from vitac_wm.rig.yaml_file import read_rig

__all__ = ["Channel", "Rig", "Stream", "Task", "channels", "read_rig", "standard_rig"]
