"""How long the arm holds while a policy thinks, in steps, for `roll_out` to reproduce."""

from itertools import pairwise
from statistics import median_low

from vitac_wm.episodes import Episode, codec
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS

#: A rig's policy publishes each chunk here, stamped with the step that its first action follows.
PLAN_TOPIC = "policy/plan"
LONGEST_PAUSE_S = 60.0


def pause_steps_of(seconds: float, rig: Rig) -> int:
    """The steps that close meanwhile. An answer within one period loses none."""
    if not 0 <= seconds <= LONGEST_PAUSE_S:
        raise VitacError(f"a pause lasts from 0 to {LONGEST_PAUSE_S:g} s, not {seconds:g}")
    return int(round(seconds * rig.rate_hz, 6))


def typical_pause_steps(episode: Episode) -> int:
    """The median pause between a trial's chunks, or 0 if no policy ran it."""
    policy, rig = episode.header.policy, episode.rig
    if not policy or policy.pause_steps is not None:
        return (policy and policy.pause_steps) or 0
    plans = [
        (codec.stamp_ns(message.data), len(codec.deserialise(message).points))
        for message in episode.messages([rig.resolve(PLAN_TOPIC)])
    ]
    pauses = sorted(
        max(0, round((next_ns - stamp_ns) * rig.rate_hz / SECOND_NS) - length)
        for (stamp_ns, length), (next_ns, _) in pairwise(plans)
    )
    if policy.executed_steps and all(length == 1 for _, length in plans):
        # Deferred actions are planned one by one, and only each chunk's first waited.
        pauses = pauses[len(pauses) - len(pauses) // policy.executed_steps :]
    return median_low(pauses or [0])
