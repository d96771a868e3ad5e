"""Runs a policy's trials through ROS, and records each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_ros.graph import processes
from vitac_ros.launcher import Launcher
from vitac_ros.node import connect
from vitac_ros.recording import START_UP_S, attend
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import PolicyInfo
from vitac_wm.episodes.session import prepare_folder
from vitac_wm.errors import VitacError
from vitac_wm.policies import SCRIPTED, check_policy
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.channels import gate_name

# Beyond the task's own limit: a slow policy's pauses count too.
TRIAL_MARGIN_S = 600.0


def record_rollouts(
    rig: Rig | str | Path,
    task: str,
    out: str | Path,
    policy: str,
    episodes: int = 1,
    seed: int = 0,
    failures: float = 0.0,
    instruction: str = "",
    world_model: Mapping[str, Any] | None = None,
) -> list[Path]:
    """On the twin, one trial for each seed from `seed`, labelled by its task. On a real arm, the
    operator enables, starts and labels each.

    With `world_model`, its node's settings, that node runs beside the policy.
    """
    # A leader would be powered for nothing, and fall at the end.
    rig = load_rig(rig).model_copy(update={"leader": None})
    if not rig.arm.driver:
        raise VitacError(f"a policy needs ViTac's gate; rig {rig.name!r} has no arm.driver")
    if rig.arm.driver != "twin" and policy == SCRIPTED:
        raise VitacError(f"the policy {policy!r} runs only on the twin")
    described = rig.task(task)
    check_policy(policy, failures)
    told = {"task": task, "instruction": instruction or described.instruction}
    folder = prepare_folder(Path(out).absolute())
    # The model and the recorder hear plans.
    listeners = {"plan_listeners": 2 if world_model else 0}
    nodes: dict[str, Mapping[str, Any]] = {
        "twin": {"task": task, "seed": seed},
        "arm": {"task": task},
        "recorder": {**told, "out": folder, "source": "rollout", "policy": PolicyInfo(name=policy)},
        "policy": {**told, "policy": policy, "failures": failures, **listeners},
    }
    ready = [topics.POLICY_READY]
    if world_model:
        nodes["world_model"] = world_model
        ready.append(topics.MODEL_READY)
    if rig.arm.driver != "twin":
        nodes["recorder"] = {**nodes["recorder"], "attended": True}
        if not (kept := attend(rig, processes(rig, nodes), folder, episodes, ready)):
            raise VitacError("no trial was recorded")
        return kept
    enable = gate_name(rig, topics.enable("policy"))
    recorder = [f"recorder/{name}" for name in ("start", "success", "failure", "stop")]
    paths = []
    with connect(rig, "operator") as node, Launcher(processes(rig, nodes)) as launcher:
        names = [*ready, *recorder, enable, topics.RESET, topics.OUTCOME, topics.POLICY_RUN]
        services = {name: TriggerClient(node, name, launcher.check) for name in names}
        for name in ready:
            services[name].call_until_accepted(START_UP_S)
        for number in range(1, episodes + 1):
            services[topics.RESET].call()
            services[enable].call_until_accepted()
            services["recorder/start"].call_until_accepted()
            services[topics.POLICY_RUN].call(described.time_limit_s + TRIAL_MARGIN_S)
            outcome = services[topics.OUTCOME].call()
            paths.append(Path(services[f"recorder/{outcome or 'stop'}"].call()))
            say(f"trial {number} of {episodes}: {outcome or 'unlabelled'}")
    return paths
