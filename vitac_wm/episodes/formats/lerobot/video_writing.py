"""One stream of one episode as an MP4 that lerobot can seek in."""

from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.video.stream import VideoStream

from vitac_wm.geometry.images import Size

# lerobot decodes from the last keyframe for every sample, and writes this interval itself.
KEYFRAME_INTERVAL = 2
CAMERA_CRF = 18


class VideoFormat(NamedTuple):
    """Touch is lossless: a press is a few levels of colour, which ordinary video blurs away."""

    size: Size
    fps: int
    lossless: bool

    @property
    def pixel_format(self) -> str:
        if self.lossless:
            return "gbrp"
        return "yuv444p" if any(side % 2 for side in self.size) else "yuv420p"

    def feature(self) -> dict[str, Any]:
        width, height = self.size
        video = {"height": height, "width": width, "codec": "h264", "pix_fmt": self.pixel_format}
        video |= {"fps": self.fps, "channels": 3, "is_depth_map": False}
        return {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{key}": value for key, value in video.items()} | {"has_audio": False},
        }


class VideoWriter:
    def __init__(self, path: Path, video: VideoFormat) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(str(path.absolute()), "w")
        options = {"crf": str(0 if video.lossless else CAMERA_CRF), "preset": "veryfast"}
        options |= {"g": str(KEYFRAME_INTERVAL), "bf": "0"}
        encoder = "libx264rgb" if video.lossless else "libx264"
        stream = self._container.add_stream(encoder, video.fps, options=options)
        self._stream = cast(VideoStream, stream)
        self._stream.width, self._stream.height = video.size
        self._stream.pix_fmt = "rgb24" if video.lossless else video.pixel_format
        self._period, self._frames = Fraction(1, video.fps), 0

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        with self._container:
            if not failure:
                self._container.mux(self._stream.encode())

    def add(self, image: np.ndarray) -> None:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
        frame.pts, frame.time_base = self._frames, self._period
        self._frames += 1
        self._container.mux(self._stream.encode(frame))
