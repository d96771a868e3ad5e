"""The pixels of ROS images, raw or compressed, as RGB."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.images import Size
from vitac_wm.rig.schema import MAX_IMAGE_SIDE

# ROS names a Bayer pattern by its first two rows, as OpenCV's four-letter constants do.
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
}
#: By encoding: channels, bytes in each, and the conversion to RGB.
ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    **{
        f"{name}{bits}": (depth, bits // 8, conversion)
        for name, (depth, conversion) in _LAYOUTS.items()
        for bits in (8, 16)
    },
    "8UC1": (1, 1, cv2.COLOR_GRAY2RGB),
    "8UC3": (3, 1, cv2.COLOR_BGR2RGB),
    "8UC4": (4, 1, cv2.COLOR_BGRA2RGB),
    **dict.fromkeys(("uyvy", "yuv422"), (2, 1, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), (2, 1, cv2.COLOR_YUV2RGB_YUY2)),
}
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class BadMessage(VitacError):
    """One message is malformed; those around it may be sound."""


def check_image_size(name: str, width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_IMAGE_SIDE:
        fault = VitacError if min(width, height) > 0 else BadMessage
        raise fault(f"{name}: a {width}×{height} image; sides are 1 to {MAX_IMAGE_SIDE}")


def raw_to_rgb(image: Any, name: str) -> np.ndarray:
    """`image` is a `sensor_msgs/Image`. The result may be a read-only view of it."""
    check_image_size(name, image.width, image.height)
    if image.encoding not in ENCODINGS:
        raise unknown(f"image encoding on {name}:", image.encoding, ENCODINGS)
    depth, item_bytes, conversion = ENCODINGS[image.encoding]
    row_bytes = image.width * depth * item_bytes
    half_a_pair = depth == 2 and image.width % 2
    if image.step < row_bytes or image.data.size != image.height * image.step or half_a_pair:
        shape = f"{image.width}×{image.height} {image.encoding}"
        raise BadMessage(f"{name}: {image.data.size} bytes are not a {shape} image")
    high_byte = 0 if image.is_bigendian else item_bytes - 1
    rows = image.data.reshape(image.height, image.step)[:, high_byte:row_bytes:item_bytes]
    pixels = rows.reshape(image.height, image.width, depth)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def compressed_to_rgb(data: np.ndarray, label: str, name: str) -> np.ndarray:
    """`label` is image_transport's, such as `rgb8; jpeg compressed bgr8`, or just `jpeg`."""
    if not (size := _stated_size(data.data)):
        promised = re.search("jpe?g|png", label.lower()) and "compressedDepth" not in label
        fault = BadMessage if promised else VitacError
        raise fault(f"{name}: an image in {label!r} is no JPEG or PNG")
    check_image_size(name, *size)
    encoding, _, packing = label.partition(";")
    mosaic = encoding.startswith("bayer") and encoding in ENCODINGS and "bgr" not in packing
    flags = cv2.IMREAD_GRAYSCALE if mosaic else cv2.IMREAD_COLOR
    if (pixels := cv2.imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)) is None:
        raise BadMessage(f"{name}: a JPEG or PNG image is damaged")
    if "compressed rgb" in packing:
        return pixels  # RGB went into OpenCV's encoder, so RGB comes out
    conversion = ENCODINGS[encoding][2] if mosaic else None
    return cv2.cvtColor(pixels, conversion or cv2.COLOR_BGR2RGB)


def _stated_size(data: memoryview) -> Size | None:
    """OpenCV allocates whatever a file asks for, and cannot be asked for the size alone."""
    try:
        if data[: len(_PNG_START)] == _PNG_START:
            return struct.unpack_from(">II", data, len(_PNG_START))
        at = 2
        while data[:2] == b"\xff\xd8" and data[at] == 0xFF:
            marker, length, _, height, width = struct.unpack_from(">BHBHH", data, at + 1)
            if marker in _JPEG_FRAME_MARKERS:
                return width, height
            if marker < 0xC0 or 0xD0 <= marker <= 0xDA:
                break
            at += 1 if marker == 0xFF else 2 + length
    except (struct.error, IndexError):
        pass
    return None
