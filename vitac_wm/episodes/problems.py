"""What is wrong with an episode, by its summary alone."""

from collections import defaultdict

from vitac_wm.episodes.align import LOSS_TOPIC
from vitac_wm.episodes.header import TopicSummary
from vitac_wm.episodes.reader import Episode
from vitac_wm.rig import Channel, Rig, channels
from vitac_wm.rig.schema import SECOND_NS


def problems_of(episode: Episode) -> list[str]:
    summary, rig = episode.summary, episode.rig
    problems = list(summary.problems) or ["incomplete"] * (not summary.complete)
    problems += ["it has no steps"] * (not summary.steps)
    # One late step is a gap in every channel, and one problem.
    alike: dict[str, list[str]] = defaultdict(list)
    for channel in channels(rig) if summary.gaps else ():
        if count := summary.gaps.get(channel.name):
            cure = _cure(channel, summary.topics[channel.topic], rig)
            alike[f"missing from {count} of {summary.steps} steps{cure}"].append(channel.name)
    for role, stream in rig.streams.items():
        if stream.required and rig.resolve(stream.topic) not in summary.topics:
            alike["absent throughout"].append(role)
    for fault, names in alike.items():
        problems.append(f"{', '.join(names)} {'are' if names[1:] else 'is'} {fault}")
    for topic, seen in summary.topics.items():
        if seen.lost and topic != LOSS_TOPIC:
            about = "about " if seen.lost_is_estimate else ""
            problems.append(f"{topic} lost {about}{seen.lost} message{'s' * (seen.lost > 1)}")
    return problems


def _cure(channel: Channel, seen: TopicSummary, rig: Rig) -> str:
    """For gaps that are the rig file's doing, since the messages are there."""
    if channel.trusts_stamp and seen.skew_s and seen.skew_s > rig.step_delay_s:
        return (
            f"; it arrives {seen.skew_s:.2f} s after its stamps, so raise the rig's `step_delay_s`"
        )
    if seen.rate_hz and not seen.lost and SECOND_NS / seen.rate_hz > 2 * channel.tolerance_ns:
        return f"; it comes at {seen.rate_hz:.3g} Hz, so give it that `rate_hz` in the rig"
    return ""
