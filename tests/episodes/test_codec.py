import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.pixels import ENCODINGS, BadMessage
from vitac_wm.errors import VitacError

COLOUR = np.array([200, 120, 40], np.uint8)
# Limited-range BT.601, which UVC cameras send.
YUV = {"y": 132, "u": 81, "v": 169}
WIDTH, HEIGHT = 8, 6


def raw_image(encoding, rows, width=WIDTH, height=HEIGHT, big_endian=False):
    fields = height, width, encoding, big_endian, rows.shape[1], rows.ravel()
    return Message(
        "/cam", codec.IMAGE, codec.serialise(codec.IMAGE, codec.header(5, ""), *fields), 0
    )


def compressed_image(label, data):
    packed = np.frombuffer(bytes(data), np.uint8)
    serialised = codec.serialise(codec.COMPRESSED_IMAGE, codec.header(5, ""), label, packed)
    return Message("/cam", codec.COMPRESSED_IMAGE, serialised, 0)


def samples_of(encoding):
    """One colour, laid out as the encoding's name says, and the RGB that it stands for."""
    levels = dict(zip("rgb", COLOUR, strict=True)) | YUV | {"a": 255, "m": 77}
    aliases = {"8UC1": "m", "8UC3": "bgr", "8UC4": "bgra", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
    letters = aliases.get(encoding) or encoding.rstrip("168").replace("mono", "m")
    if letters.startswith("bayer_"):
        tile = np.array([levels[letter] for letter in letters[6:]]).reshape(2, 2)
        return np.tile(tile, (HEIGHT // 2, WIDTH // 2)), COLOUR
    repeats = WIDTH // 2 if "y" in letters else WIDTH
    return np.tile(
        [levels[c] for c in letters], (HEIGHT, repeats)
    ), 77 if letters == "m" else COLOUR


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("padding, big_endian", [(0, False), (5, False), (2, True)])
def test_every_encoding_gives_rgb(encoding, padding, big_endian):
    samples, expected = samples_of(encoding)
    if encoding.endswith("16"):
        rows = (samples.astype(int) * 256 + 3).astype(">u2" if big_endian else "<u2").view(np.uint8)
    else:
        rows = samples.astype(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    rgb = codec.decode_image(raw_image(encoding, rows, big_endian=big_endian))
    assert rgb.shape == (HEIGHT, WIDTH, 3) and rgb.dtype == np.uint8
    assert np.abs(rgb.astype(int) - expected).max() <= (
        2 if "yv" in encoding or "yu" in encoding else 0
    )


@pytest.mark.parametrize("extension", [".jpg", ".png"])
@pytest.mark.parametrize(
    "label, stored",
    [
        ("jpeg", np.tile(COLOUR[::-1], (HEIGHT, WIDTH, 1))),
        ("rgb8; jpeg compressed bgr8", np.tile(COLOUR[::-1], (HEIGHT, WIDTH, 1))),
        ("bgra8; png compressed bgra8", np.tile([40, 120, 200, 255], (HEIGHT, WIDTH, 1))),
        ("rgb8; jpeg compressed rgb8", np.tile(COLOUR, (HEIGHT, WIDTH, 1))),
        ("bayer_grbg8; jpeg compressed ", samples_of("bayer_grbg8")[0]),
    ],
)
def test_compressed_images_give_rgb(extension, label, stored):
    options = [cv2.IMWRITE_JPEG_QUALITY, 100] if extension == ".jpg" else []
    data = cv2.imencode(extension, stored.astype(np.uint8), options)[1]
    rgb = codec.decode_image(compressed_image(label, data))
    assert np.abs(rgb.astype(int) - COLOUR).max() <= 2


def test_png_is_lossless():
    image = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    data = codec.encode_compressed(image, 1, "", None)
    assert np.array_equal(codec.decode_image(Message("", codec.COMPRESSED_IMAGE, data, 0)), image)


@pytest.mark.parametrize("kind", ["raw", "png", "jpeg", "progressive"])
def test_an_oversized_image_is_refused_before_it_is_decoded(kind, monkeypatch):
    small = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    if kind == "raw":
        message = raw_image("rgb8", small.reshape(HEIGHT, -1), 30000, 20000)
    elif kind == "png":
        data = cv2.imencode(".png", small)[1].tobytes()
        message = compressed_image(kind, data[:16] + struct.pack(">II", 30000, 20000) + data[24:])
    else:
        options = [cv2.IMWRITE_JPEG_PROGRESSIVE, int(kind == "progressive")]
        data = cv2.imencode(".jpg", small, options)[1].tobytes()
        size, huge = struct.pack(">BHH", 8, HEIGHT, WIDTH), struct.pack(">BHH", 8, 20000, 30000)
        message = compressed_image("jpeg", data.replace(size, huge, 1))
    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(VitacError, match="30000×20000 image; sides are 1 to 8192"):
        codec.decode_image(message)


def test_what_cannot_be_read_names_its_cause():
    rows = np.zeros((HEIGHT, 4 * WIDTH), np.uint8)
    with pytest.raises(VitacError, match=r"encoding on /cam: '32FC1'.*valid: .*bgr8"):
        codec.decode_image(raw_image("32FC1", rows))
    with pytest.raises(BadMessage, match="not a 8×7 rgb8 image"):
        codec.decode_image(raw_image("rgb8", rows, height=7))
    with pytest.raises(VitacError, match="no JPEG or PNG") as refusal:
        codec.decode_image(compressed_image("16UC1; compressedDepth png", bytes(40)))
    assert not isinstance(refusal.value, BadMessage)


@pytest.mark.parametrize("extension", [".jpg", ".png"])
def test_half_an_image_is_never_passed_off_as_whole(extension):
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    data = cv2.imencode(extension, image)[1]
    for length in (0, 30, len(data) // 2):
        with pytest.raises(BadMessage):
            codec.decode_image(compressed_image("jpeg", data[:length]))


@given(st.permutations(["j1", "j2", "left_j1", "j10", "finger"]), st.integers(1, 5), st.booleans())
def test_joints_are_found_by_their_whole_name(order, count, little_endian):
    names, none = order[:count], np.empty(0)
    positions = np.array([float(len(name) + ord(name[-1])) for name in names])
    state = codec.build(codec.JOINT_STATE, codec.header(7, ""), names, positions, none, none)
    data = bytes(
        codec.typestore().serialize_cdr(state, codec.JOINT_STATE, little_endian=little_endian)
    )
    found = codec.decode_joints(Message("", codec.JOINT_STATE, data, 0), ("j2", "j1"))
    expected = [52 if "j2" in names else np.nan, 51 if "j1" in names else np.nan]
    assert np.array_equal(found, expected, equal_nan=True)
    assert codec.has_joints(data, ("j2", "j1")) == ({"j1", "j2"} <= set(names))
    assert codec.stamp_ns(data) == 7
