"""Standard ROS 2 messages as CDR bytes, to and from arrays. Needs no ROS."""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from vitac_wm.episodes.pixels import BadMessage, check_image_size, compressed_to_rgb, raw_to_rgb
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size
from vitac_wm.rig.schema import SECOND_NS, Intrinsics

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
JOINT_STATE = "sensor_msgs/msg/JointState"
POSE = "geometry_msgs/msg/PoseStamped"
WRENCH = "geometry_msgs/msg/WrenchStamped"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
TEXT = "std_msgs/msg/String"

STAMP_END = 12  # bytes: the CDR prefix, then a header's stamp

#: The types that each kind of channel takes. The first is the one that ViTac publishes.
TYPES = {
    "image": (IMAGE, COMPRESSED_IMAGE),
    "joints": (JOINT_STATE,),
    "gripper": (JOINT_STATE,),
    "pose": (POSE,),
    "wrench": (WRENCH,),
}


class Message(NamedTuple):
    """One message as it came. Its capture time is the stamp inside `data`."""

    topic: str
    type: str
    data: bytes
    received_ns: int
    sent_ns: int = 0
    sequence: int = 0  # the publisher's count from 1, or 0 where there is none


@cache
def typestore() -> Typestore:
    return get_typestore(Stores.ROS2_KILTED)


def stamp_ns(data: bytes) -> int:
    """The stamp of a message that begins with a header, without decoding the rest; else 0."""
    if len(data) < STAMP_END:
        return 0
    seconds, nanoseconds = struct.unpack_from("<iI" if data[1] & 1 else ">iI", data, 4)
    return seconds * SECOND_NS + nanoseconds


def has_joints(data: bytes, names: tuple[str, ...]) -> bool:
    """Whether a joint state names them all. Searching its bytes saves decoding at 1 kHz."""
    return _joint_search(names, data[1] & 1)(data)


@cache
def _joint_search(names: tuple[str, ...], little_endian: int) -> Callable[[bytes], bool]:
    # With its length before it, `joint1` is not found in `left_joint1`.
    length = struct.Struct("<I" if little_endian else ">I")
    texts = [length.pack(len(name) + 1) + name + b"\0" for name in map(str.encode, names)]
    return lambda data: -1 not in map(data.find, texts)


def build(type_name: str, *fields: Any) -> Any:
    return typestore().types[type_name](*fields)


def serialise(type_name: str, *fields: Any) -> bytes:
    return bytes(typestore().serialize_cdr(build(type_name, *fields), type_name))


def deserialise(message: Message) -> Any:
    try:
        return typestore().deserialize_cdr(message.data, message.type)
    except (SerdeError, AssertionError, IndexError, ValueError, struct.error):
        raise BadMessage(f"{message.topic}: a message is no valid {message.type}") from None


def header(time_ns: int, frame: str) -> Any:
    stamp = build("builtin_interfaces/msg/Time", *divmod(time_ns, SECOND_NS))
    return build("std_msgs/msg/Header", stamp, frame)


def transform(pose: np.ndarray) -> Any:
    rotation = build("geometry_msgs/msg/Quaternion", *poses.quaternion(pose))
    return build("geometry_msgs/msg/Transform", _vector(pose[:3, 3]), rotation)


def _vector(values: np.ndarray) -> Any:
    return build("geometry_msgs/msg/Vector3", *values)


def pose_of(position: Any, rotation: Any) -> np.ndarray:
    """Not a number where the quaternion is none, as in a message that was never filled in."""
    quaternion = np.array([rotation.x, rotation.y, rotation.z, rotation.w])
    if not 0.5 < quaternion @ quaternion < 2:
        return np.full((4, 4), np.nan)
    return poses.from_quaternion((position.x, position.y, position.z), quaternion)


def encode_image(rgb: np.ndarray, time_ns: int, frame: str) -> bytes:
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise VitacError(f"an image must be uint8 (height, width, 3), not {rgb.dtype} {rgb.shape}")
    height, width = rgb.shape[:2]
    check_image_size(frame, width, height)
    pixels = rgb.ravel()
    return serialise(IMAGE, header(time_ns, frame), height, width, "rgb8", 0, 3 * width, pixels)


def encode_compressed(rgb: np.ndarray, time_ns: int, frame: str, quality: int | None) -> bytes:
    """JPEG of that quality, or lossless PNG without one."""
    name, options = ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, quality]) if quality else ("png", [])
    packed = cv2.imencode(f".{name}", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].ravel()
    label = f"rgb8; {name} compressed bgr8"
    return serialise(COMPRESSED_IMAGE, header(time_ns, frame), label, packed)


def decode_image(message: Message) -> np.ndarray:
    """RGB uint8 from a raw or a compressed image. It may be a read-only view of the message."""
    image = deserialise(message)
    if message.type == COMPRESSED_IMAGE:
        return compressed_to_rgb(image.data, image.format, message.topic)
    return raw_to_rgb(image, message.topic)


def encode_camera_info(intrinsics: Intrinsics, size: Size, time_ns: int, frame: str) -> bytes:
    k = intrinsics.matrix
    projection = np.column_stack([k, np.zeros(3)])
    matrices = (
        np.array(m, float).ravel() for m in (intrinsics.distortion, k, np.eye(3), projection)
    )
    everything = build("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    stamped = header(time_ns, frame)
    return serialise(CAMERA_INFO, stamped, *size[::-1], "plumb_bob", *matrices, 0, 0, everything)


def encode_joints(names: Sequence[str], positions: np.ndarray, time_ns: int) -> bytes:
    if np.shape(positions) != (len(names),):
        raise VitacError(f"{len(names)} joints need as many positions, not {np.shape(positions)}")
    values, none = np.array(positions, float), np.empty(0)
    return serialise(JOINT_STATE, header(time_ns, ""), list(names), values, none, none)


def decode_joints(message: Message, names: Sequence[str]) -> np.ndarray:
    """Positions in the order of `names`; not a number for a joint that the message lacks."""
    state = deserialise(message)
    positions = dict(zip(state.name, state.position, strict=False))
    return np.array([positions.get(name, np.nan) for name in names])


def encode_pose(pose: np.ndarray, time_ns: int, frame: str) -> bytes:
    position = build("geometry_msgs/msg/Point", *pose[:3, 3])
    value = build("geometry_msgs/msg/Pose", position, transform(pose).rotation)
    return serialise(POSE, header(time_ns, frame), value)


def decode_pose(message: Message) -> np.ndarray:
    pose = deserialise(message).pose
    return pose_of(pose.position, pose.orientation)


def encode_wrench(wrench: np.ndarray, time_ns: int, frame: str) -> bytes:
    value = build("geometry_msgs/msg/Wrench", _vector(wrench[:3]), _vector(wrench[3:]))
    return serialise(WRENCH, header(time_ns, frame), value)


def decode_wrench(message: Message) -> np.ndarray:
    wrench = deserialise(message).wrench
    return np.array([(v.x, v.y, v.z) for v in (wrench.force, wrench.torque)]).ravel()


def encode_transforms(frames: Sequence[tuple[str, str, np.ndarray]], time_ns: int) -> bytes:
    """`frames` holds (parent, child, parent_T_child)."""
    stamped = [
        build("geometry_msgs/msg/TransformStamped", header(time_ns, parent), child, transform(pose))
        for parent, child, pose in frames
    ]
    return serialise(TRANSFORMS, stamped)
