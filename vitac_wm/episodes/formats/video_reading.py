"""Decodes a video one frame at a time, so that memory does not grow with its length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from vitac_wm.episodes.codec import check_image_size
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size
from vitac_wm.rig.schema import MAX_IMAGE_SIDE

# A playlist under a video's name would make FFmpeg open other files and addresses.
_OPTIONS = {
    "format_whitelist": "mov,mp4,matroska,webm,avi",
    "max_pixels": str(MAX_IMAGE_SIDE**2),
}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    if not path.is_file():
        raise VitacError(f"no video at {path}")
    try:
        with path.open("rb") as file, av.open(file, "r", options=_OPTIONS) as container:
            if not container.streams.video:
                raise VitacError(f"{path} holds no video")
            stream = container.streams.video[0]
            check_image_size(str(path), stream.width, stream.height)
            yield container, stream
    except av.FFmpegError as error:
        reason = error.strerror
        raise VitacError(f"{path} is damaged, or no MP4, MKV or AVI video ({reason})") from None


def video_size(path: Path) -> Size:
    with _opened(path) as (_, stream):
        return stream.width, stream.height


def timed_frames(
    path: Path, start_s: float = 0.0, end_s: float = math.inf
) -> Iterator[tuple[float, np.ndarray]]:
    """(time in seconds, RGB uint8) for each frame from `start_s` to just before `end_s`."""
    with _opened(path) as (container, stream):
        if start_s > 0 and stream.time_base:
            container.seek(int(start_s / stream.time_base), stream=stream)
        # The frames' own is shared by all videos, and set up anew whenever they take turns.
        converter = VideoReformatter()
        for frame in container.decode(stream):
            if frame.time >= end_s:
                return
            if frame.time >= start_s:
                yield frame.time, converter.reformat(frame, format="rgb24").to_ndarray()


def video_frames(path: Path) -> Iterator[np.ndarray]:
    """Every frame, as RGB uint8."""
    return (image for _, image in timed_frames(path, -math.inf))
