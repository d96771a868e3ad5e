"""The episodes of a run: which data set each is from, which are held out, and their streams."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vitac_wm.episodes import Episode, Header, open_dataset
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.images import Size, size_of
from vitac_wm.rig.schema import StreamKind
from vitac_wm.training.windows import Mix

# Fewer than this are all needed for training.
FEWEST_TO_SPLIT = 20


@dataclass(frozen=True)
class Data:
    episodes: list[Episode]
    held_out: list[Episode]
    mix: Mix | None

    @classmethod
    def open(
        cls, places: Sequence[str | Path], weights: Sequence[float] | None, held_out_share: float
    ) -> "Data":
        if weights and (len(weights) != len(places) or not all(0 < w < np.inf for w in weights)):
            raise VitacError(f"give one weight above 0 for each of the {len(places)} data sets")
        found: dict[str, tuple[Episode, int]] = {}
        for index, group in enumerate([[place] for place in places] if weights else [places]):
            for episode in open_dataset(*group):
                found.setdefault(episode.header.id, (episode, index))
        everything = [episode for episode, _ in found.values()]
        share = held_out_share if len(everything) >= FEWEST_TO_SPLIT else 0.0
        kept = [pair for pair in found.values() if not is_held_out(pair[0], share)]
        if not kept:
            raise VitacError("every episode is held out; lower --held-out")
        mix = Mix([index for _, index in kept], weights) if weights else None
        return cls([e for e, _ in kept], [e for e in everything if is_held_out(e, share)], mix)

    @property
    def rate_hz(self) -> float:
        """That of most of the windows that training will draw."""
        steps = np.array([max(1, episode.summary.steps) for episode in self.episodes], float)
        if self.mix:
            sets = np.asarray(self.mix.set_of)
            steps *= np.asarray(self.mix.weights)[sets] / np.bincount(sets, steps)[sets]
        shares: Counter[float] = Counter()
        for episode, share in zip(self.episodes, steps, strict=True):
            shares[episode.rig.rate_hz] += share
        return shares.most_common(1)[0][0]

    def streams(self, wanted: Sequence[str] | None) -> dict[str, tuple[StreamKind, Size]]:
        """Each role's kind, and its size in the first episode that has it."""
        found: dict[str, tuple[StreamKind, Size]] = {}
        for episode in self.episodes:
            for role in episode.roles:
                kind = episode.rig.streams[role].kind
                if role not in found:
                    seen = (step.observation.images.get(role) for step in episode.steps([role]))
                    if (image := next((i for i in seen if i is not None), None)) is not None:
                        found[role] = kind, size_of(image)
                elif found[role][0] != kind:
                    raise VitacError(
                        f"{role} is {kind} in {episode.path}, and {found[role][0]} in others"
                    )
        if not found:
            raise VitacError("the episodes hold no pictures; a model needs a camera or a gel")
        for role in wanted or ():
            if role not in found:
                raise unknown("stream", role, found)
        return {role: shape for role, shape in found.items() if not wanted or role in wanted}


def is_demonstration(header: Header) -> bool:
    """By a person, or by the twin's expert; no replay, and no other policy's rollout."""
    if header.source == "rollout":
        return not header.parent and bool(header.policy and header.policy.name == "scripted")
    return header.source != "imagined" and not (header.source == "simulation" and header.parent)


def is_held_out(episode: Episode, share: float) -> bool:
    """By its id alone, so that it stays held out in every stage. A replay goes with its parent."""
    family = episode.header.parent or episode.header.id
    return int.from_bytes(hashlib.sha256(family.encode()).digest()[:4], "big") < share * 2**32
