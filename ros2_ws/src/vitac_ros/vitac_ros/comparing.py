"""Live comparison: a policy on the rig, with the world model imagining beside it."""

from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_ros.compare.outputs import recorded_outputs
from vitac_ros.compare.table import Matcher, describe_matches
from vitac_ros.console.opening import USUAL_CONSOLE, Console
from vitac_ros.graph import node_process
from vitac_ros.launcher import Launcher
from vitac_ros.transport import across_hosts
from vitac_ros.trials import record_rollouts
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.imagination.shadow import Shadow, describe
from vitac_wm.imagination.side_by_side import write_video
from vitac_wm.model.config import read_config
from vitac_wm.policies import check_policy, policy_kind
from vitac_wm.progress import say
from vitac_wm.rig import Rig

#: In place of a model's name: `run_world_model` runs on another host.
REMOTE = "remote"
SHARED_SERVER = (
    "free rollouts would make the real policy wait for its server; start a second one, and name it "
    "with --free-policy"
)


def compare(
    rig: Rig | str | Path,
    model: str | Path,
    policy: str | Path,
    out: str | Path,
    task: str | None = None,
    episodes: int = 1,
    seed: int = 0,
    failures: float = 0.0,
    instruction: str = "",
    *,
    executed_steps: int | None = None,
    free_policy: str | None = None,
    by_key: bool = False,
    console: Console | None = USUAL_CONSOLE,
) -> dict[str, Any]:
    """Records each trial with what was imagined of it, and writes one video of them all.

    The task is by default the rig's first. `free_policy` is a second server of a ws:// policy.
    """
    rig, policy, folder = load_rig(rig), str(policy), Path(out).absolute()
    task = task or next(iter(rig.tasks), "")
    beside: dict[str, dict[str, Any]] = {"compare": {"out": folder, "task": task}}
    if model != REMOTE:
        is_shared = policy_kind(policy) == "remote" and free_policy in (None, policy)
        beside["world_model"] = _model_settings(
            rig, model, None if is_shared else free_policy or policy
        )
        beside["world_model"]["no_policy"] = SHARED_SERVER
    elif free_policy:
        raise VitacError("a remote model runs the policy that `vitac world-model` names there")
    else:
        across_hosts(rig)
        say("waiting for `vitac world-model` on another host")
    rig = rig.model_copy(update={"extra_topics": (*rig.extra_topics, *recorded_outputs(rig))})
    paths = record_rollouts(
        *(rig, task, folder, policy, episodes, seed, failures, instruction),
        executed_steps=executed_steps,
        by_key=by_key,
        console=console,
        beside=beside,
    )
    return _report(list(map(Episode, paths)))


def _model_settings(rig: Rig, model: str | Path, policy: str | Path | None) -> dict[str, Any]:
    read_config(model).check_fits(rig, list(rig.streams), f"rig {rig.name!r}")
    if policy:
        check_policy(str(policy), rig=rig)
    return {"model": model, "policy": policy}


def _report(trials: list[Episode]) -> dict[str, Any]:
    rig, table = trials[0].rig, Matcher(trials[0].path.parent).table(trials)
    shadow = Shadow(
        {role: rig.resolve(topics.imagined_topic(role)) for role in rig.streams}, trials
    )
    pairs = chain.from_iterable(map(shadow.pairs, trials))
    video = write_video(trials[0].path.with_suffix(".mp4"), pairs, shadow.sizes, rig.rate_hz)
    listed = [
        {"path": str(trial.path), "outcome": row.real, "votes": row.votes, "imagined": row.imagined}
        for trial, row in zip(trials, table.rows, strict=True)
    ]
    return {"video": str(video), "trials": listed, "matched": table.summary, **shadow.report()}


def describe_comparison(report: dict[str, Any]) -> str:
    return f"{describe(report)}\n{describe_matches(report['matched'])}".strip()


def run_world_model(
    rig: Rig | str | Path, model: str | Path, policy: str | Path | None = None
) -> None:
    """The world-model node alone, for a rig on another host, until Ctrl-C."""
    rig = across_hosts(load_rig(rig))
    graph = [node_process("world_model", rig, _model_settings(rig, model, policy))]
    with suppress(KeyboardInterrupt), Launcher(graph) as launcher:
        say(f"on the rig's computer, run `vitac compare RIG {REMOTE} POLICY`; Ctrl-C stops this")
        launcher.wait()
