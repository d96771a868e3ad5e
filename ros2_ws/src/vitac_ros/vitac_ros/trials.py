"""Runs a policy's trials through ROS, and records each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_ros.console.opening import USUAL_CONSOLE, Console, open_console
from vitac_ros.graph import processes
from vitac_ros.launcher import Process
from vitac_ros.recording import attend, running
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.policies import ReplayPolicy, check_policy, policy_kind
from vitac_wm.policies.pauses import PLAN_TOPIC
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.channels import gate_name
from vitac_wm.rollout import check_pace

# Beyond the task's own limit, which a last slow answer may overrun.
TRIAL_MARGIN_S = 600.0


def record_rollouts(
    rig: Rig | str | Path,
    task: str,
    out: str | Path,
    policy: str | Path,
    episodes: int = 1,
    seed: int = 0,
    failures: float = 0.0,
    instruction: str = "",
    *,
    executed_steps: int | None = None,
    by_key: bool = False,
    console: Console | None = USUAL_CONSOLE,
    beside: Mapping[str, Mapping[str, Any]] = {},
) -> list[Path]:
    """On the twin, one trial for each seed from `seed`, labelled by its task. On a real arm, or
    `by_key`, the operator enables, starts and labels each.

    `beside` gives the settings of further nodes.
    """
    rig, policy = load_rig(rig), str(policy)
    if not rig.arm.driver:
        raise VitacError(f"a policy needs ViTac's gate; rig {rig.name!r} has no arm.driver")
    told = {"task": task, "instruction": instruction or rig.task(task).instruction}
    check_policy(policy, failures, rig)
    check_pace(executed_steps, None)
    if policy_kind(policy) == "replay" and rig.arm.driver != "twin":
        rig = ReplayPolicy(Episode(policy), on_real_arm=True).homing_to_start(rig, task)
    # A leader would be powered for nothing, and fall at the end.
    rig = rig.model_copy(update={"leader": None, "extra_topics": (*rig.extra_topics, PLAN_TOPIC)})
    folder, is_attended = Path(out).absolute(), by_key or rig.arm.driver != "twin"
    how = {"policy": policy, "failures": failures, "executed_steps": executed_steps}
    nodes: dict[str, Mapping[str, Any]] = {
        "twin": {"task": task, "seed": seed},
        "arm": {"task": task},
        "recorder": {**told, "out": folder, "source": "rollout", "attended": is_attended},
        "policy": {**told, **how, "plan_listeners": 1 + ("compare" in beside)},
        **beside,
    }
    graph, tabs = processes(rig, nodes), ("compare",) * ("compare" in beside)
    with open_console(console, rig, folder, task, instruction, (*tabs, "record")):
        if is_attended:
            paths = attend(rig, graph, folder, episodes)
        else:
            paths = _run_unattended(rig, graph, task, episodes)
    if not (kept := list(filter(Path.exists, paths))):  # Review may have discarded some
        raise VitacError("no trial was recorded")
    return kept


def _run_unattended(rig: Rig, graph: Sequence[Process], task: str, episodes: int) -> list[Path]:
    enable, paths = gate_name(rig, topics.enable("policy")), []
    recorder = [f"recorder/{name}" for name in ("start", "success", "failure", "stop")]
    with running(rig, graph) as (node, launcher):
        names = [*recorder, enable, topics.RESET, topics.OUTCOME, topics.POLICY_RUN]
        services = {name: TriggerClient(node, name, launcher.check) for name in names}
        for number in range(1, episodes + 1):
            services[topics.RESET].call()
            services[enable].call_until_accepted()
            services["recorder/start"].call_until_accepted()
            services[topics.POLICY_RUN].call(rig.task(task).time_limit_s + TRIAL_MARGIN_S)
            outcome = services[topics.OUTCOME].call()
            paths.append(Path(services[f"recorder/{outcome or 'stop'}"].call()))
            say(f"trial {number} of {episodes}: {outcome or 'unlabelled'}: {paths[-1]}")
    return paths
