"""The topics and services that are ViTac's own, in a rig's namespace."""

from vitac_wm.rig import Rig

INITIAL_STATE = "initial_state"
TRUTH = "truth"
RESET, OUTCOME = "reset", "outcome"
POLICY_READY, POLICY_RUN = "policy/ready", "policy/run"
POLICY_INFO, TRIAL = "policy/info", "policy/trial"
COMPARE_READY, COMPARE_SAVED = "compare/ready", "compare/saved"
COMPARE_STATUS, COMPARE_TABLE = "compare/status", "compare/table"
ERRORS, SURPRISE, IMAGINED_POSES = "imagined/errors", "imagined/surprise", "imagined/tool_poses"
# All that the world-model node uses, and so all that may cross to another host.
TO_MODEL, FROM_MODEL = "world_model/input", "world_model/output"
MODEL_STATUS, MODEL_CLOCK = "world_model/status", "world_model/clock"
#: What is imagined: in the shadow of the real actions, or in one of three free rollouts.
SHADOW, FREE = "shadow", ("free_1", "free_2", "free_3")
CONSOLE_KEYS, OPERATOR_STATUS = "console/keys", "operator/status"
ACTIVATE = "gripper/activate"
# The gate's, whose full names `gate_name` gives.
STOP, HOME, RECOVER = "stop", "home", "recover"


def enable(source: str) -> str:
    return f"enable_{source}"


def imagined_topic(role: str, run: str = SHADOW) -> str:
    return f"imagined/{role}/image_raw" if run == SHADOW else f"imagined/{run}/{role}/image_raw"


def error_topic(role: str) -> str:
    return f"imagined/{role}/error"


def camera_topics(rig: Rig, role: str) -> tuple[str, str]:
    """Its camera info and its locked settings, beside its images. Episodes keep both."""
    folder = rig.resolve(rig.streams[role].topic).removesuffix("/compressed").rpartition("/")[0]
    return f"{folder}/camera_info", f"{folder}/settings"


def transform_topics(rig: Rig) -> tuple[str, str]:
    """Moving and fixed. The twin's frames have a real Panda's names, so they stay apart."""
    prefix = "" if rig.arm.driver == "twin" else "/"
    return rig.resolve(f"{prefix}tf"), rig.resolve(f"{prefix}tf_static")
