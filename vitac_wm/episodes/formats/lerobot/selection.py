"""Which episodes an export takes, and why it leaves the others out."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from vitac_wm.episodes.reader import Episode
from vitac_wm.errors import VitacError, unknown

INCLUDABLE = ("failures", "unlabelled", "incomplete", "rollouts", "imagined")
# The twin's scripted expert stands in for an operator, so its episodes are demonstrations.
SCRIPTED = "scripted"


class LeftOut(NamedTuple):
    path: Path
    reason: str


def included_kinds(names: Collection[str]) -> set[str]:
    for name in names:
        if name not in (*INCLUDABLE, "all"):
            raise unknown("kind to include", name, (*INCLUDABLE, "all"))
    return set(INCLUDABLE if "all" in names else names)


def unwanted(episode: Episode, included: Collection[str]) -> str | None:
    """Why an episode is no complete, successful demonstration, unless its kind is included."""
    source, policy, outcome = episode.header.source, episode.header.policy, episode.outcome
    by_policy = policy.name != SCRIPTED if policy else source == "rollout"
    kinds = {
        "failures": outcome == "failure",
        "unlabelled": outcome is None,
        "incomplete": not episode.summary.complete,
        "rollouts": by_policy and source != "imagined",
        "imagined": source == "imagined",
    }
    missing = [kind for kind in INCLUDABLE if kinds[kind] and kind not in included]
    return f"not asked for; add --include {','.join(missing)}" if missing else None


def unfit(episode: Episode, roles: Sequence[str], needs_joints: bool) -> str | None:
    """LeRobot has no mask, so every episode must have every feature."""
    names = episode.channel_names
    if absent := [role for role in roles if role not in names]:
        return f"no stream {', '.join(absent)}; choose others with --streams"
    if not names & {"pose", "joints"}:
        return "no robot state"
    commanded = episode.action_source == "measured" or f"{episode.action_source}_joints" in names
    if needs_joints and not ("joints" in names and commanded):
        return "no joint angles, measured and commanded; use --actions pose"
    return None


def chosen_roles(episodes: Sequence[Episode], asked: Sequence[str]) -> list[str]:
    """Those asked for, or else the commonest set of streams."""
    present = {role for episode in episodes for role in episode.roles}
    for role in asked:
        if role not in present:
            raise unknown("stream", role, present)
    sets = Counter(tuple(sorted(episode.roles)) for episode in episodes)
    return list(dict.fromkeys(asked or max(sets, key=lambda roles: (sets[roles], len(roles)))))


def shared_fps(episodes: Sequence[Episode]) -> int:
    first = episodes[0]
    for episode in episodes:
        if episode.rig.rate_hz != first.rig.rate_hz:
            raise VitacError(
                f"a LeRobot set has one rate, but {first.path} is at {first.rig.rate_hz:g} Hz and "
                f"{episode.path} at {episode.rig.rate_hz:g} Hz; export them separately"
            )
    if first.rig.rate_hz % 1:
        raise VitacError(f"LeRobot needs a whole frame rate, not {first.rig.rate_hz:g} Hz")
    return int(first.rig.rate_hz)


def reasons(left_out: Sequence[LeftOut]) -> list[str]:
    """One phrase for each reason, with how many episodes it holds for and the first of them."""
    first = {entry.reason: entry.path.name for entry in reversed(left_out)}
    return [
        f"{first[reason]}{f' and {count - 1} more' * (count > 1)} ({reason})"
        for reason, count in Counter(entry.reason for entry in left_out).items()
    ]
