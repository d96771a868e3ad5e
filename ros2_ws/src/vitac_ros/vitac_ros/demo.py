"""The whole loop on the twin, through ROS: record, tune, and watch real beside imagined."""

import time
from datetime import datetime
from pathlib import Path
from typing import Any

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.simulate import simulate
from vitac_ros.comparing import compare, describe_comparison
from vitac_ros.console.opening import USUAL_CONSOLE, Console, open_console
from vitac_ros.trials import record_rollouts
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.score import score
from vitac_wm.evaluation.table import markdown_table, score_table
from vitac_wm.policies import PRETRAINED, SCRIPTED
from vitac_wm.progress import say
from vitac_wm.training.train import train

# Far from the seeds that the shipped model was trained on, and from each other.
RECORDED_SEED, LIVE_SEED, HELD_OUT_SEED = 900_000, 910_002, 920_000
FAILURES, LIVE_TRIALS = 0.4, 3


def demo(
    out: str | Path | None = None,
    task: str = "cuboid",
    episodes: int = 8,
    minutes: float = 0.5,
    console: Console | None = USUAL_CONSOLE,
) -> tuple[Path, Path]:
    """Returns the video and the report."""
    folder = Path(out or f"runs/demo-{datetime.now():%Y%m%d-%H%M%S}").absolute()
    if folder.exists() and any(folder.iterdir()):
        raise VitacError(f"{folder} is not empty; give the demo a new folder")
    began, rig = time.monotonic(), load_rig("twin")
    rig.task(task)
    with open_console(console, rig, folder, task, tabs=("record", "compare")):
        say(f"[1/4] Starting the twin, and recording {episodes} scripted episodes over ROS 2")
        recorded = record_rollouts(
            *(rig, task, folder / "episodes", SCRIPTED, episodes, RECORDED_SEED, FAILURES),
            console=None,
        )
        say("[2/4] Tuning the pretrained world model on them")
        model = train([folder / "episodes"], folder / "model", init="pretrained", minutes=minutes)
        say("[3/4] Scoring the model on episodes that it has not seen")
        held_out = folder / "held-out"
        simulate(task, episodes, held_out, seed=HELD_OUT_SEED, failures=FAILURES, workers=1)
        before, after = (score(name, held_out) for name in ("pretrained", model))
        # A few episodes fit neither a judge nor a surprise threshold. The shipped model has both.
        say(
            "[4/4] Running a learned policy in real time, beside the shipped model: see the console"
        )
        trials = min(LIVE_TRIALS, episodes)
        live = compare(
            rig, "pretrained", PRETRAINED, folder / "live", task, trials, LIVE_SEED, console=None
        )
    video = Path(live["video"]).rename(folder / "real-beside-imagined.mp4")
    report = folder / "report.md"
    report.write_text(
        _report(task, recorded, live, before, after, time.monotonic() - began), "utf-8"
    )
    return video, report


def _report(
    task: str,
    recorded: list[Path],
    live: dict[str, Any],
    before: dict[str, Any],
    after: dict[str, Any],
    seconds: float,
) -> str:
    rows = [
        [
            episode.path.name,
            str(episode.outcome),
            str(episode.summary.steps),
            str(sum(topic.messages for topic in episode.summary.topics.values())),
            str(sum(topic.lost for topic in episode.summary.topics.values())),
        ]
        for episode in map(Episode, filter(Path.exists, recorded))  # Review can discard them
    ]
    tuning = [
        [role, *(f"{s['streams'][role]['model']['psnr']:.1f}" for s in (before, after))]
        for role in after["streams"]
    ]
    return f"""# ViTac demo: {task}

Everything here ran in the MuJoCo twin, in {seconds:.0f} s.

## Recorded over ROS 2

{markdown_table(["episode", "outcome", "steps", "messages", "lost"], rows)}

## Live: real beside imagined

The video is [real-beside-imagined.mp4](real-beside-imagined.mp4). The shipped ACT policy published
each chunk before executing it, and the shipped model imagined it from the latest real frames. The
policy also ran three times inside the model, from each trial's first frame, for a verdict.

{describe_comparison(live)}

## The tuned model on {after["episodes"]} unseen episodes

Over 12 predicted frames. `repeat` shows the last real frame again, `shuffled` is the model given
another window's actions, and `autoencoder` is the best that the model could do.

{score_table(after)}

The shipped model already knows this twin, so tuning changes little here:

{markdown_table(["stream", "pretrained dB", "tuned dB"], tuning)}

It imagines {after["imagined_fps"]:.0f} frames a second; real time is 15.
"""
