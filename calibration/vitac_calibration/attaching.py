"""Gives earlier episodes a rig's results, in the label files beside them."""

from collections import Counter
from pathlib import Path

from vitac_bringup.rigs import load_rig
from vitac_calibration.results import in_force
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.labels import read_labels, update_labels
from vitac_wm.errors import VitacError
from vitac_wm.progress import say, track
from vitac_wm.rig import Rig
from vitac_wm.rig.results import Result, calibrated


def attach(rig: str | Path, *places: str | Path) -> list[Path]:
    """Returns the episodes that changed."""
    loaded, results = load_rig(rig), [report.result for report in in_force(rig)]
    if not results:
        raise VitacError(f"{rig} has no calibration results beside it")
    changed, episodes = [], open_dataset(*places)
    for episode in track(episodes, "Attaching", len(episodes)):
        fitting = [result for result in results if _is_of(result, loaded, episode)]
        # An episode keeps its step delay, which decides what step each command belongs to.
        fitting = [
            result.model_copy(update={"landmarks": None, "step_delay_s": 0.0}) for result in fitting
        ]
        fitting = [result for result in fitting if _arrives_in_time(result, episode)]
        if not fitting:
            say(f"{episode.path}: left as it is; no result is for its rig's name and streams")
            continue
        earlier = read_labels(episode.path).calibration
        kept = list({(r.stream, r.quantity): r for r in earlier + fitting}.values())
        if kept != earlier:
            steps = _coverage(episode, kept)[""] if episode.summary.complete else None
            update_labels(episode.path, calibration=kept, steps=steps)
            changed.append(episode.path)
    return changed


def _is_of(result: Result, rig: Rig, episode: Episode) -> bool:
    role, recorded = str(result.stream), episode.recorded_rig
    if role not in episode.roles or recorded.name != rig.name:
        return False
    # A simulation's cameras are where it put them, and its steps were never aligned.
    return episode.header.source != "simulation"


def _arrives_in_time(result: Result, episode: Episode) -> bool:
    if result.quantity == "pose":
        return True
    before, after = (_coverage(episode, results) for results in ([], [result]))
    role = str(result.stream)
    if after[role] >= before[role] - 2 - 0.02 * before[""]:
        return True
    say(f"{episode.path}: {role} keeps its latency; with the new one, its steps closed too soon")
    return False


def _coverage(episode: Episode, results: list[Result]) -> Counter[str]:
    """With these results: the number of steps, under "", and of those that have each stream."""
    trial = Episode(episode.path)
    trial.rig = calibrated(trial.recorded_rig, results)
    return Counter(name for selection in trial.selections() for name in ("", *selection.samples))
