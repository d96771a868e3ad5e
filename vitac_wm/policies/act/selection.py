"""Which episodes a policy learns from, and the settings that they imply."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.episodes.labels import read_labels
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.images import Size, size_of
from vitac_wm.model.config import ModelConfig
from vitac_wm.policies.act.config import PolicyConfig, PolicyInput, Preset, Skill, plain
from vitac_wm.progress import say
from vitac_wm.training.cache import CachedEpisode
from vitac_wm.training.data import is_demonstration


def worth_imitating(episodes: Sequence[Episode], dreams: bool, rollouts: bool) -> list[Episode]:
    """The successes of the kinds asked for. It says what it leaves out."""
    reasons = [_reason_to_leave_out(episode, dreams, rollouts) for episode in episodes]
    kept = [episode for episode, reason in zip(episodes, reasons, strict=True) if not reason]
    left_out = ", ".join(f"{n} {reason}" for reason, n in Counter(filter(None, reasons)).items())
    if not kept:
        raise VitacError(f"no successful demonstration to learn from; there are only {left_out}")
    if left_out:
        say(f"Leaving out {left_out}")
    kinds = Counter(map(kind_of, kept))
    for asked, kind in ((dreams, "dreams"), (rollouts, "rollouts")):
        if asked and not kinds[kind]:
            say(f"These folders hold no successful {kind}")
    say(f"Learning from {', '.join(f'{count} {kind}' for kind, count in kinds.items())}")
    if count := sum(episode.action_source == "measured" for episode in kept):
        say(f"{count} of them lack commands. Measured motion stands in, which shows no pressing")
    return kept


def kind_of(episode: Episode) -> str:
    if episode.header.source == "imagined":
        return "dreams"
    return "demonstrations" if is_demonstration(episode.header) else "rollouts"


def _reason_to_leave_out(episode: Episode, dreams: bool, rollouts: bool) -> str | None:
    kind, labels = kind_of(episode), read_labels(episode.path)
    if not {"dreams": dreams, "rollouts": rollouts}.get(kind, True):
        return f"{kind} (--{kind} takes the successful ones)"
    if not episode.summary.complete:  # it would teach the policy to stop halfway
        return "cut short by a fault"
    if episode.outcome is None:
        return "unlabelled (`vitac view` labels them)"
    if episode.outcome == "failure":
        return "failed"
    overruled = "outcome" in labels.model_fields_set
    if kind == "dreams" and labels.verdict and not (labels.verdict.plausible or overruled):
        return "implausible"
    return None


def config_for(
    episodes: Sequence[Episode], preset: Preset, touch: bool, model: ModelConfig | None
) -> PolicyConfig:
    """With a world model, the policy takes its streams at its sizes, so that it can run there."""
    # A dream's pictures have the model's size, not the camera's.
    episodes = sorted(episodes, key=lambda episode: episode.header.source == "imagined")
    rig, streams = episodes[0].rig, {}
    for role in dict.fromkeys(role for episode in episodes for role in episode.roles):
        having = [episode for episode in episodes if role in episode.roles]
        kind = having[0].rig.streams[role].kind
        if kind == "tactile" and not touch:
            continue
        if lacking := len(episodes) - len(having):
            say(f"Leaving out {role}: {lacking} of the episodes lack it")
        elif model and role not in model.streams:
            say(f"Leaving out {role}: the world model has no such stream")
        else:
            source = source_size(having[0], role)
            size = model.streams[role].size if model else preset.size_for(kind, source)
            streams[role] = PolicyInput(kind=kind, size=size, source_size=source)
    if not streams:
        raise VitacError("no stream is left for the policy; it needs one that every episode has")
    return PolicyConfig(
        rate_hz=rig.rate_hz,
        streams=streams,
        controller=next(filter(None, (e.rig.arm.controller for e in episodes)), None),
        action_space="joints"
        if 2 * sum(map(_in_joints, episodes)) > len(episodes)
        else "tool_pose",
        flange_T_tool=rig.arm.flange_T_tool,
        architecture=preset.architecture,
    )


def _in_joints(episode: Episode) -> bool:
    """Whether its arm followed joint targets. Only an arm whose kinematics we know is asked so."""
    commands = (step.requested or step.applied for step in episode.steps(()))
    command = next(filter(None, commands), None)
    if not command or command.joints is None:
        return False
    reached = kinematics.forward(command.joints) @ episode.rig.arm.flange_T_tool.matrix
    return bool(np.allclose(reached, command.base_T_tool, atol=0.005))


def source_size(episode: Episode, role: str) -> Size:
    for step in episode.steps([role]):
        if role in step.observation.images:
            return size_of(step.observation.images[role])
    raise VitacError(f"{episode.path} has no readable picture of {role}; see `vitac inspect`")


def skills_after(
    known: Sequence[Skill], episodes: Sequence[Episode], cached: Sequence[CachedEpisode]
) -> list[Skill]:
    """The known skills in their order, then a new one for each new instruction."""
    skills, groups = {plain(skill.instruction): skill for skill in known}, defaultdict(list)
    for episode, steps in zip(episodes, cached, strict=True):
        groups[plain(episode.header.instruction)].append((episode.header, steps))
    for key, group in groups.items():
        old = skills.get(key, Skill(instruction=group[0][0].instruction, tasks=[]))
        # What was only imagined must not raise what the policy allows itself.
        real = [steps for header, steps in group if header.source != "imagined"]
        forces_n = (np.linalg.norm(s.read()["state"]["wrench"][:, :3], axis=1) for s in real)
        peaks_n = [np.nanmax(force_n) for force_n in forces_n if np.isfinite(force_n).any()]
        usual_n = round(float(np.quantile(peaks_n, 0.75)), 2) if peaks_n else 0
        skills[key] = Skill(
            instruction=old.instruction,
            tasks=sorted({*old.tasks, *(header.task for header, _ in group)}),
            usual_force_n=max(old.usual_force_n or 0, usual_n) or None,
            most_steps=max([old.most_steps or 0, *(len(s.usable) for s in real)]) or None,
        )
    for skill in skills.values():
        if len(skill.tasks) > 1:
            say(
                f"{' and '.join(skill.tasks)} share the instruction {skill.instruction!r}, "
                "so only the pictures tell the policy which to do"
            )
    return list(skills.values())
