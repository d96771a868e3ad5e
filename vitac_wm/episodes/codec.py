"""Standard ROS 2 messages as CDR bytes, to and from arrays. Needs no ROS."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size
from vitac_wm.rig.schema import MAX_IMAGE_SIDE, SECOND_NS, Intrinsics

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
JOINT_STATE = "sensor_msgs/msg/JointState"
POSE = "geometry_msgs/msg/PoseStamped"
WRENCH = "geometry_msgs/msg/WrenchStamped"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
TEXT = "std_msgs/msg/String"

#: The types that each kind of channel takes. The first is the one that ViTac publishes.
TYPES = {
    "image": (IMAGE, COMPRESSED_IMAGE),
    "joints": (JOINT_STATE,),
    "gripper": (JOINT_STATE,),
    "pose": (POSE,),
    "wrench": (WRENCH,),
}

# Encoding: channels, bytes in each, conversion to RGB. ROS names a Bayer pattern by its first
# two rows, as OpenCV's four-letter constants do.
_ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    "rgb8": (3, 1, None),
    "rgb16": (3, 2, None),
    "bgr8": (3, 1, cv2.COLOR_BGR2RGB),
    "bgr16": (3, 2, cv2.COLOR_BGR2RGB),
    "8UC3": (3, 1, cv2.COLOR_BGR2RGB),
    "rgba8": (4, 1, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, 1, cv2.COLOR_BGRA2RGB),
    "8UC4": (4, 1, cv2.COLOR_BGRA2RGB),
    "mono8": (1, 1, cv2.COLOR_GRAY2RGB),
    "8UC1": (1, 1, cv2.COLOR_GRAY2RGB),
    "mono16": (1, 2, cv2.COLOR_GRAY2RGB),
    "uyvy": (2, 1, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": (2, 1, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, 1, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": (2, 1, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, 1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": (1, 1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg8": (1, 1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg8": (1, 1, cv2.COLOR_BayerGRBG2RGB),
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
    """The stamp of a message that begins with a header, without decoding the rest."""
    seconds, nanoseconds = struct.unpack_from("<iI" if data[1] & 1 else ">iI", data, 4)
    return seconds * SECOND_NS + nanoseconds


def build(type_name: str, *fields: Any) -> Any:
    return typestore().types[type_name](*fields)


def serialise(type_name: str, *fields: Any) -> bytes:
    return bytes(typestore().serialize_cdr(build(type_name, *fields), type_name))


def deserialise(message: Message) -> Any:
    return typestore().deserialize_cdr(message.data, message.type)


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
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        if not image.data.size or (bgr := cv2.imdecode(image.data, flags)) is None:
            raise VitacError(f"{message.topic}: an image in {image.format!r} is no JPEG or PNG")
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    if image.encoding not in _ENCODINGS:
        raise unknown(f"image encoding on {message.topic}:", image.encoding, _ENCODINGS)
    check_image_size(message.topic, image.width, image.height)
    depth, item_bytes, conversion = _ENCODINGS[image.encoding]
    row_bytes = image.width * depth * item_bytes
    if image.step < row_bytes or image.data.size != image.height * image.step:
        shape = f"{image.width}×{image.height} {image.encoding}"
        raise VitacError(f"{message.topic}: {image.data.size} bytes are not a {shape} image")
    high_byte = 0 if image.is_bigendian else item_bytes - 1
    rows = image.data.reshape(image.height, image.step)[:, high_byte:row_bytes:item_bytes]
    pixels = rows.reshape(image.height, image.width, depth)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def check_image_size(name: str, width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_IMAGE_SIDE:
        raise VitacError(f"{name}: a {width}×{height} image; sides are 1 to {MAX_IMAGE_SIDE}")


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
