"""The topics and services that are ViTac's own, in a rig's namespace."""

INITIAL_STATE = "initial_state"
TRUTH = "truth"
RESET, OUTCOME = "reset", "outcome"
POLICY_READY, POLICY_RUN = "policy/ready", "policy/run"
MODEL_READY = "world_model/ready"
ACTIVATE = "gripper/activate"
# The gate's, whose full names `gate_name` gives.
STOP, HOME, RECOVER = "stop", "home", "recover"


def enable(source: str) -> str:
    return f"enable_{source}"


def imagined_topic(role: str) -> str:
    return f"imagined/{role}/image_raw"
