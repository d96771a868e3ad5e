"""Matches the frames that a world model published live with the real ones that they foretold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vitac_wm.episodes import Episode, codec
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.imagination.side_by_side import Pair
from vitac_wm.metrics import FrameScores

NOTHING_IMAGINED = "the trials are saved, but the model imagined no frame of them in time"


class Shadow:
    """`topics` are the imagined ones by role, which the episodes hold beside the real streams."""

    def __init__(self, topics: Mapping[str, str], episodes: Sequence[Episode]) -> None:
        self.sizes: dict[str, Size] = {}
        for role, topic in topics.items():
            if holders := [episode for episode in episodes if topic in episode.summary.topics]:
                self.sizes[role] = size_of(codec.decode_image(next(holders[0].messages([topic]))))
        if not self.sizes:
            raise VitacError(NOTHING_IMAGINED)
        self._topics = {role: topics[role] for role in self.sizes}
        self._scores: dict[str, FrameScores] = defaultdict(FrameScores)
        self._leads_s: list[float] = []

    def pairs(self, episode: Episode) -> Iterator[Pair]:
        foretold = {
            (m.topic, codec.stamp_ns(m.data)): m for m in episode.messages(self._topics.values())
        }
        step_codec = StepCodec(episode.rig)
        for selection in episode.selections(self._topics):
            real, imagined, caption = step_codec.decode(selection).observation.images, {}, ""
            for role, topic in self._topics.items():
                if (message := foretold.get((topic, selection.time_ns))) and role in real:
                    imagined[role] = codec.decode_image(message)
                    truth = fit_image(real[role], self.sizes[role])
                    self._scores[role].add(imagined[role][None], truth[None])
                    lead_s = (
                        selection.samples[role][0].message.received_ns - message.received_ns
                    ) / 1e9
                    self._leads_s.append(lead_s)
                    order = "before" if lead_s > 0 else "after"
                    caption = f"imagined {abs(lead_s):.2f} s {order} it happened"
            yield Pair(real, imagined, f"{episode.outcome or 'unlabelled'} trial   {caption}")

    def report(self) -> dict[str, Any]:
        """Of all the pairs so far."""
        if not self._leads_s:
            raise VitacError(NOTHING_IMAGINED)
        return {
            "imagined_frames": len(self._leads_s),
            "ahead_share": float(np.mean(np.array(self._leads_s) > 0)),
            "median_lead_s": float(np.median(self._leads_s)),
            "streams": {role: scores.report() for role, scores in self._scores.items()},
        }


def describe(report: Mapping[str, Any]) -> str:
    psnr = ", ".join(f"{role} {s['psnr']:.1f} dB" for role, s in report["streams"].items())
    return (
        f"{report['ahead_share']:.0%} of {report['imagined_frames']} imagined frames came before "
        f"the real one; the median lead was {report['median_lead_s']:.2f} s. PSNR: {psnr}."
    )
