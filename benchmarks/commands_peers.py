"""What commands.py sets beside each command: the nearest job, done by a library alone.

Each imports only what it needs, since its start-up counts as the command's does.
"""

import json
import os
from functools import cache
from pathlib import Path


def _files(place: str) -> list[Path]:
    return [Path(place)] if Path(place).is_file() else sorted(Path(place).rglob("*.mcap"))


def python(_: str) -> None:
    """Starts, and ends."""


def torch_and_read(place: str) -> None:
    import torch  # noqa: F401

    for path in _files(place):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def mcap_summaries(place: str) -> None:
    from mcap.reader import make_reader

    for path in _files(place):
        with path.open("rb") as file:
            list(make_reader(file).iter_metadata())


def mcap_read(place: str) -> None:
    from mcap.reader import make_reader

    for path in _files(place):
        with path.open("rb") as file:
            for _ in make_reader(file, validate_crcs=True).iter_messages(log_time_order=False):
                pass


def mcap_copy(place: str, out: str) -> None:
    """Only the messages, so that an episode becomes a plain bag."""
    from mcap.reader import make_reader
    from mcap.writer import CompressionType, Writer

    Path(out).mkdir()
    for path in _files(place):
        with path.open("rb") as source, Path(out, path.name).open("wb") as target:
            reader = make_reader(source, validate_crcs=True)
            writer, summary = Writer(target, compression=CompressionType.NONE), reader.get_summary()
            writer.start("ros2")
            schemas = {
                key: writer.register_schema(s.name, s.encoding, s.data)
                for key, s in summary.schemas.items()
            }
            channels = {
                key: writer.register_channel(c.topic, "cdr", schemas[c.schema_id], c.metadata)
                for key, c in summary.channels.items()
            }
            for _, channel, m in reader.iter_messages(log_time_order=False):
                writer.add_message(channels[channel.id], m.log_time, m.data, m.publish_time)
            writer.finish()
            target.flush()
            os.fsync(target.fileno())


@cache
def _types():
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_KILTED)


def _decoded(path: Path):
    """Each message's topic, and its picture if it has one."""
    import cv2
    from rosbags.rosbag2 import Reader

    types = _types()
    with Reader(path) as reader:
        for connection, _, data in reader.messages():
            message, picture = types.deserialize_cdr(data, connection.msgtype), None
            if connection.msgtype.endswith("/CompressedImage"):
                picture = cv2.imdecode(message.data, cv2.IMREAD_COLOR)
            elif connection.msgtype.endswith("/Image"):
                picture = message.data.reshape(message.height, message.width, 3)
            yield connection.topic, picture


def rosbags_decode(place: str) -> None:
    for path in _files(place):
        for _ in _decoded(path):
            pass


def rosbags_to_x264(place: str, out: str) -> None:
    """The videos alone, at the export's settings."""
    import av

    Path(out).mkdir()
    for path in _files(place):
        streams = {}
        for topic, picture in _decoded(path):
            if picture is None:
                continue
            if topic not in streams:
                is_touch = "tactile" in topic
                video = av.open(f"{out}/{path.stem}-{len(streams)}.mp4", "w")
                options = {"crf": "0" if is_touch else "18", "preset": "veryfast", "g": "2"}
                encoder = "libx264rgb" if is_touch else "libx264"
                streams[topic] = stream = video.add_stream(encoder, 15, options=options)
                stream.height, stream.width = picture.shape[:2]
                stream.pix_fmt = "rgb24" if is_touch else "yuv420p"
            stream = streams[topic]
            stream.container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        for stream in streams.values():
            stream.container.mux(stream.encode())
            stream.container.close()


def av_decode(place: str) -> None:
    import av

    for path in Path(place).rglob("*.mp4"):
        with av.open(str(path)) as video:
            for frame in video.decode(video=0):
                frame.to_ndarray(format="rgb24")


def opencv_hand_eye(folder: str) -> None:
    import cv2
    import numpy as np

    given = json.loads(Path(folder, "samples.json").read_text())
    sides, k = given["board"], np.array(given["intrinsics"]["k"])
    markers = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, sides["dictionary"]))
    board = cv2.aruco.CharucoBoard(sides["squares"], sides["square_m"], sides["marker_m"], markers)
    detector, rows = cv2.aruco.CharucoDetector(board), []
    for sample in given["samples"]:
        grey = cv2.imread(str(Path(folder, sample["image"])), cv2.IMREAD_GRAYSCALE)
        points = board.matchImagePoints(*detector.detectBoard(grey)[:2])
        tool = np.array(sample["base_T_tool"])
        rows.append((tool[:3, :3], tool[:3, 3], *cv2.solvePnP(*points, k, None)[1:]))
    cv2.calibrateHandEye(*zip(*rows, strict=True))
