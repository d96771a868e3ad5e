"""Writes a judged rollout as an episode that is marked as imagined. Needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vitac_wm.episodes import Episode, Header, PolicyInfo, Step, write_episode
from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.labels import Verdict, discard, update_labels
from vitac_wm.episodes.writer import episode_path, usual_name
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.rig import Rig, standard_rig

#: A dream's id starts with this, and so its file's name holds it.
DREAM = "dream-"


def is_dream(header: Header) -> bool:
    return header.source == "imagined" and header.id.startswith(DREAM)


def write_imagined(
    folder: str | Path,
    steps: Sequence[Step],
    verdict: Verdict,
    *,
    parent: Header,
    policy: PolicyInfo,
    model: str,
    references: Mapping[str, Reference | None],
    key: str | None = None,
) -> Path:
    """`steps` begin with the real start. `references` are the parent's, at its sizes.

    The judge's outcome is the episode's own, so an outcome in its labels is a person's.
    A `key` makes it a dream, which is written only once.
    """
    sizes = {role: size_of(image) for role, image in steps[-1].observation.images.items()}
    header = Header(
        rig=_as_imagined(parent.rig, sizes),
        task=parent.task,
        instruction=parent.instruction,
        source="imagined",
        policy=policy,
        model=model,
        parent=parent.id,
    )
    header.id = DREAM + key if key else header.id
    name = f"{parent.task}-{header.id}" if key else usual_name(header)
    if (path := episode_path(folder, name)).exists():
        if Episode(path).summary.complete:
            return path
        discard(path)  # salvaged from a killed run
    start = steps[0].observation
    first = replace(start, images={r: fit_image(start.images[r], s) for r, s in sizes.items()})
    fitted = {r: one.fit(sizes[r]) for r, one in references.items() if one and r in sizes}
    # The verdict first, so that no episode is ever there without it.
    update_labels(path, verdict=verdict)
    attachments = reference_attachments(fitted)
    return write_episode(
        folder, header, [Step(first), *steps[1:]], verdict.outcome, name, attachments
    )


def _as_imagined(rig: Rig, sizes: Mapping[str, Size]) -> Rig:
    """With the model's streams at the model's sizes, and a topic for each command."""
    streams = {}
    for role, size in sizes.items():
        stream = rig.streams[role]
        if stream.stored_size != size:
            stream = stream.model_copy(
                update={"store": stream.store.model_copy(update={"size": size})}
            )
        streams[role] = stream
    applied, commands = rig.commands.applied, rig.commands
    if not (applied.pose and applied.gripper):
        commands = standard_rig(rig.name, rig.rate_hz, {}).commands
    return rig.model_copy(update={"streams": streams, "commands": commands})
