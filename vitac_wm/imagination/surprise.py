"""Raises a flag when reality departs from what the model imagined. Needs no ROS.

watch = SurpriseWatch(model, read_thresholds(name))
watch.expect(start, imagined)  # at each chunk: the real start, and the imagined steps
surprise = watch.check(ahead, real)  # for each real observation, `ahead` from 1
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitac_wm.episodes import Observation
from vitac_wm.geometry.images import fit_image
from vitac_wm.imagination.departures import PICTURE_UNIT, UNITS, Departure, Departures, signals_of
from vitac_wm.imagination.thresholds import Thresholds, read_thresholds
from vitac_wm.model.world_model import WorldModel
from vitac_wm.viewer.pictures import error_of

__all__ = ["Surprise", "SurpriseWatch", "read_thresholds"]


@dataclass(frozen=True)
class Surprise:
    errors: dict[str, float]  # by role: the root mean square difference, in grey levels
    level: float | None = None  # the flag rises above 1; None without thresholds
    stream: str | None = None  # a role or a part of the robot's state: the one that departs most
    reason: str = ""  # while the flag is up

    @property
    def raised(self) -> bool:
        return self.level is not None and self.level > 1


class SurpriseWatch:
    """Without thresholds it measures errors, and raises no flag."""

    def __init__(self, model: WorldModel, thresholds: Thresholds | None) -> None:
        self._model, self.thresholds = model, thresholds
        self._sizes = {role: stream.size for role, stream in model.config.streams.items()}
        self._departures = Departures()
        self._latest: tuple[int, int] | None = None

    def expect(self, start: Observation, imagined: Sequence[Observation]) -> None:
        rendered = {
            role: self._model.reconstruct(role, fit_image(start.images[role], size)[None, None])
            for role, size in self._sizes.items()
            if role in start.images
        }
        first = replace(start, images={role: frames[0, 0] for role, frames in rendered.items()})
        self._imagined = [first, *imagined]
        signals = [signals_of(observation, self._sizes) for observation in self._imagined]
        if self._latest != (start.time_ns, start.step):  # another trial, or chunks were skipped
            self._departures = Departures()
        self._departures.restart(signals_of(start, self._sizes), signals)

    def departures(self, ahead: int, real: Observation) -> dict[str, Departure]:
        self._latest = real.time_ns, real.step
        return self._departures.add(ahead, signals_of(real, self._sizes))

    def check(self, ahead: int, real: Observation) -> Surprise:
        """Steps come in order. Any may be left out, and any stream may be missing from one."""
        errors = {
            role: error_of(image, real.images[role])
            for role, image in self._imagined[ahead].images.items()
            if role in real.images
        }
        departures = self.departures(ahead, real)
        allowed = self.thresholds.allowed(departures) if self.thresholds else {}
        if not allowed:
            return Surprise(errors)
        level, name = max((departures[name].size / most, name) for name, most in allowed.items())
        reason = (
            f"{name} departed from the imagined by {departures[name].size:.1f} "
            f"{UNITS.get(name, PICTURE_UNIT)}; up to {allowed[name]:.1f} is usual here"
        )
        return Surprise(errors, level, name, reason if level > 1 else "")
