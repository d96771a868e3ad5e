"""Finds the untouched gel among a sensor's frames, live or in an episode."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import chain, pairwise

import cv2
import numpy as np

from vitac_wm.episodes.contact.mask import MIN_THRESHOLD, Reference, background_peak
from vitac_wm.episodes.contact.storage import reference_attachments, stored_references
from vitac_wm.episodes.reader import Episode
from vitac_wm.episodes.steps import Observation
from vitac_wm.episodes.writer import EpisodeWriter
from vitac_wm.geometry.actions import Action
from vitac_wm.progress import say
from vitac_wm.rig import Rig

OPEN_SHARE = 0.8  # of the gripper's greatest width
SAME_WIDTH_M = 0.001
SQUEEZE_M = 0.003
FRAMES_PER_LOOK = 5
REST_S = 1.0  # after a refresh, which bounds the cost of a live tracker
LOOKS_REMEMBERED = 8
MAX_DRIFT = 4 * MIN_THRESHOLD  # a larger change of the whole gel is a press that covers it
CLEARLY_SMOOTHER = 0.8


class _Gel:
    """One sensor. A look is the mean of a few frames in a row, taken with the gripper open."""

    def __init__(self, rig: Rig) -> None:
        self._latest: Reference | None = None
        self._open_m = OPEN_SHARE * rig.gripper.max_width_m
        self._rest_steps, self._resting = round(REST_S * rig.rate_hz), 0
        self._frames: list[np.ndarray] = []
        self._frames_width_m = math.inf
        # Looks are judged against a fixed anchor, so that a slow press cannot creep in.
        self._anchor: Reference | None = None
        self._anchor_width_m = 0.0
        self._untouched: deque[np.ndarray] = deque(maxlen=LOOKS_REMEMBERED)
        self._since_latest: deque[np.ndarray] = deque(maxlen=LOOKS_REMEMBERED)
        self._steps_since_latest = 0

    @property
    def reference(self) -> Reference | None:
        return self._latest and self._latest.allowing((), self._since_latest)

    def add(self, frame: np.ndarray, width_m: float) -> None:
        if self._latest and frame.shape != self._latest.image.shape:
            self._latest = self._anchor = None
        self._steps_since_latest += 1
        if self._steps_since_latest % self._rest_steps == 0:
            self._since_latest.append(frame.copy())
        if self._frames and frame.shape != self._frames[0].shape:
            self._frames = []
        if not width_m >= self._open_m:  # an unknown width is NaN
            self.look()
            self._resting = 0
        elif self._resting and self._latest and not self._is_wider(width_m):
            self._resting -= 1
        else:
            # A look is at one width, since an object may be held at one and gone at the next.
            if abs(width_m - self._frames_width_m) > SAME_WIDTH_M:
                self.look()
                self._frames_width_m = width_m
            self._frames.append(frame.copy())
            if len(self._frames) == FRAMES_PER_LOOK:
                self.look()

    def look(self) -> None:
        """Judges the frames gathered so far."""
        frames, self._frames = self._frames, []
        if not frames:
            return
        look, width_m = Reference.measure(frames), self._frames_width_m
        if any(_stands_out(look.distance(frame), MIN_THRESHOLD) for frame in frames):
            return
        if self._anchor and self._is_anchor_drifted(look, width_m):
            if len(frames) < FRAMES_PER_LOOK and not self._is_wider(width_m):
                return
            if self._anchor.distance(look.image).max() > self._anchor.threshold:
                self._anchor = look
            self._anchor_width_m = max(self._anchor_width_m, width_m)
        elif self._anchor is None or self._shows_anchor_was_touched(look, width_m):
            self._anchor, self._anchor_width_m = look, width_m
            self._untouched.clear()
        else:
            return
        self._latest = look.allowing(self._untouched)
        self._since_latest.clear()
        self._steps_since_latest = 0
        self._untouched.append(look.image)
        self._resting = self._rest_steps

    def _is_wider(self, width_m: float) -> bool:
        return width_m > self._anchor_width_m + SAME_WIDTH_M

    def _is_narrower(self, width_m: float) -> bool:
        return width_m < self._anchor_width_m - SAME_WIDTH_M

    def _is_anchor_drifted(self, look: Reference, width_m: float) -> bool:
        """Drift is small and changes the whole gel; a press changes a part of it."""
        assert self._anchor
        distance = self._anchor.distance(look.image)
        most = MIN_THRESHOLD / 2 if self._is_narrower(width_m) else MAX_DRIFT
        return distance.max() <= most and not _stands_out(distance, MIN_THRESHOLD / 2)

    def _shows_anchor_was_touched(self, look: Reference, width_m: float) -> bool:
        """A held object is let go as the gripper widens, and a press leaves the gel smoother."""
        assert self._anchor
        changed = self._anchor.distance(look.image) > MIN_THRESHOLD / 2
        if self._is_narrower(width_m) or not changed.any():
            return False
        now, before = (_roughness(seen)[changed].mean() for seen in (look, self._anchor))
        if self._is_wider(width_m):
            return bool(before >= CLEARLY_SMOOTHER * now)
        return bool(now < CLEARLY_SMOOTHER * before)


def _stands_out(distance: np.ndarray, floor: float) -> bool:
    return float(distance.max()) > max(floor, background_peak(distance))


def _roughness(look: Reference) -> np.ndarray:
    """The size of the shading's gradient, with the gel's dark markers filled in."""
    side = max(5, min(look.image.shape[:2]) // 12)
    filled = cv2.morphologyEx(look.image, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    smooth = cv2.blur(filled.astype(np.float32), (look.smoothing_px, look.smoothing_px))
    return np.sqrt(np.square(np.gradient(smooth, axis=(0, 1))).sum(axis=(0, -1)))


class ReferenceTracker:
    """Keeps each tactile stream's reference fresh. Feed it every step, between episodes too."""

    def __init__(self, rig: Rig) -> None:
        self._gels = {role: _Gel(rig) for role, s in rig.streams.items() if s.kind == "tactile"}

    def add(self, observation: Observation, command: Action | None = None) -> None:
        """With the command in force, a squeeze on a wide object is never taken for open."""
        width_m = observation.state.gripper_m if observation.state else math.nan
        if command and command.gripper_m < width_m - SQUEEZE_M:
            width_m = math.nan
        for role, gel in self._gels.items():
            if role in observation.images:
                gel.add(observation.images[role], width_m)

    def finish(self) -> None:
        """Uses the last frames of a recording, although more would have made a better look."""
        for gel in self._gels.values():
            gel.look()

    @property
    def references(self) -> dict[str, Reference]:
        """By role, for the sensors that have been seen untouched."""
        return {role: found for role, gel in self._gels.items() if (found := gel.reference)}

    def attach(self, writer: EpisodeWriter) -> None:
        """Stores the present references in an episode. Call it once, as the episode starts."""
        writer.attach_files(reference_attachments(self.references))


def find_reference(
    frames: Iterable[np.ndarray], gripper_m: Iterable[float], rig: Rig
) -> Reference | None:
    """One sensor's reference from its frames and the width at each (NaN if unknown), or None."""
    gel = _Gel(rig)
    for frame, width_m in zip(frames, gripper_m, strict=True):
        gel.add(frame, width_m)
    gel.look()
    return gel.reference


def episode_references(episode: Episode, quiet: bool = False) -> dict[str, Reference | None]:
    """For each tactile stream: the stored reference, else one from the episode's untouched frames.

    None means that contact is unknown, which is said unless the caller will (`quiet`).
    """
    roles = [role for role in episode.roles if episode.rig.streams[role].kind == "tactile"]
    found = stored_references(episode) if roles else {}
    if set(roles) - found.keys():
        tracker = ReferenceTracker(episode.rig)
        for step, following in pairwise(chain(episode.steps(roles), [None])):
            assert step
            # The first step has no command before it, so the one after it stands in.
            tracker.add(step.observation, episode.action(step) or episode.action(following or step))
        tracker.finish()
        found = tracker.references | found
    if not quiet and (unknown := [role for role in roles if role not in found]):
        say(
            f"{episode.path}: contact is unknown for {', '.join(unknown)}, "
            "since no frame shows the gel untouched with the gripper open"
        )
    return {role: found.get(role) for role in roles}
