"""Live comparison: a policy on the rig, with the world model imagining each of its plans."""

from itertools import chain
from pathlib import Path
from typing import Any

from vitac_bringup.rigs import load_rig
from vitac_ros.plans import PLAN_TOPIC
from vitac_ros.topics import imagined_topic
from vitac_ros.trials import record_rollouts
from vitac_wm.episodes import Episode
from vitac_wm.imagination.shadow import Shadow
from vitac_wm.imagination.side_by_side import write_video
from vitac_wm.model.config import read_config
from vitac_wm.rig import Rig


def compare(
    rig: Rig | str | Path,
    model: str | Path,
    policy: str,
    out: str | Path,
    task: str | None = None,
    episodes: int = 1,
    seed: int = 0,
    failures: float = 0.0,
) -> dict[str, Any]:
    """Records each trial with its imagined frames, and writes one video of them all.

    The task is by default the rig's first.
    """
    rig, config = load_rig(rig), read_config(model)
    roles = config.check_fits(rig, list(rig.streams), f"rig {rig.name!r}")
    imagined = {role: rig.resolve(imagined_topic(role)) for role in roles}
    rig = rig.model_copy(
        update={"extra_topics": (*rig.extra_topics, PLAN_TOPIC, *imagined.values())}
    )
    task = task or next(iter(rig.tasks), "")
    world_model = {"model": model, "listeners": 1}
    paths = record_rollouts(rig, task, out, policy, episodes, seed, failures, "", world_model)
    trials = [Episode(path) for path in paths]
    sizes = {role: config.streams[role].size for role in roles}
    shadow = Shadow(imagined, sizes)
    pairs = chain.from_iterable(map(shadow.pairs, trials))
    video = write_video(paths[0].with_suffix(".mp4"), pairs, sizes, rig.rate_hz)
    listed = [{"path": str(trial.path), "outcome": trial.outcome} for trial in trials]
    return {"video": str(video), "trials": listed, **shadow.report()}
