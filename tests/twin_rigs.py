"""Variations of the twin's rig, and short cuts for running it."""

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy
from vitac_wm.rig import Rig
from vitac_wm.rollout import roll_out

TASKS = list(load_rig("twin").tasks)


def twin_rig(options=None, **streams):
    """With only the named streams, each changed by its dictionary. No pictures is quickest."""
    fields = load_rig("twin").model_dump()
    fields["arm"]["options"] = options or {}
    fields["streams"] = {role: fields["streams"][role] | more for role, more in streams.items()}
    return Rig.model_validate(fields)


def run_expert(twin, seed, failures=0.0, max_steps=150, mistake=None):
    policy = ScriptedPolicy(twin.task_name, seed, failures, twin.rig.rate_hz, twin.sites)
    policy.mistake = mistake or policy.mistake
    return list(roll_out(twin, policy, twin.reset(seed), max_steps))


def lift(twin, seed=0):
    """Runs the expert until the object is in the air, and returns the last step."""
    policy, observation = ScriptedPolicy(twin.task_name, seed, 0, 15, twin.sites), twin.reset(seed)
    resting_m = twin.sites()["tip"][2, 3]
    for step in roll_out(twin, policy, observation, 150, executed_steps=1):
        if twin.sites()["tip"][2, 3] > resting_m + 0.03:
            return twin.execute([step.applied] * 8, 8)[-1]
    raise AssertionError("the expert lifted nothing")
