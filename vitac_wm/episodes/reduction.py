"""Gives up what a stream's `store` says to, the same way for recording and for live use."""

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import capture_time_ns
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.rig import Channel
from vitac_wm.rig.schema import SECOND_NS, Reduction

# A frame this long after the one before is always kept: the camera is no faster than the store.
NEARLY_A_PERIOD = 0.9


class Reducer:
    """One stream's reduction. Stamps and frames stay, and sequence numbers close over skips."""

    def __init__(self, channel: Channel, store: Reduction) -> None:
        self._channel, self._store = channel, store
        self._size = store.size or (store.crop and store.crop[2:])
        self._before_ns = 0
        self._skipped = 0

    def reduce(self, message: Message) -> Message | None:
        if self._store.rate_hz and not self._is_due(message, self._store.rate_hz):
            self._skipped += bool(message.sequence)
            return None
        if self._skipped and message.sequence:
            message = message._replace(sequence=message.sequence - self._skipped)
        return self._shrink(message) if self._size or self._store.jpeg_quality else message

    def _is_due(self, message: Message, rate_hz: float) -> bool:
        """Keeps the frame nearest each multiple of the period, so that any two processes agree."""
        channel = self._channel
        half_frame_ns = round(SECOND_NS / (channel.rate_hz or 2 * rate_hz) / 2)
        time_ns = capture_time_ns(channel, message) - channel.latency_ns + half_frame_ns
        before_ns, self._before_ns = self._before_ns, time_ns
        slots = {ns * round(rate_hz * 1000) // (1000 * SECOND_NS) for ns in (before_ns, time_ns)}
        return len(slots) > 1 or time_ns - before_ns >= NEARLY_A_PERIOD * SECOND_NS / rate_hz

    def _shrink(self, message: Message) -> Message:
        crop, quality = self._store.crop, self._store.jpeg_quality
        image, source = codec.decode_image(message), codec.deserialise(message)
        width, height = size_of(image)
        fits = not crop or (crop[0] + crop[2] <= width and crop[1] + crop[3] <= height)
        # An image that has the stored size and no room for the crop is a replay of a reduced one.
        if not self._size or ((width, height) == self._size and not (crop and fits)):
            is_jpeg = message.type == codec.COMPRESSED_IMAGE and "jpeg" in source.format.lower()
            if is_jpeg or not quality:
                return message
        elif fits:
            image = fit_image(image, self._size, crop)
        else:
            raise VitacError(f"store.crop {crop} reaches outside the {width}×{height} image")
        stamped = image, codec.stamp_ns(message.data), source.header.frame_id
        if quality:
            data = codec.encode_compressed(*stamped, quality)
            return message._replace(type=codec.COMPRESSED_IMAGE, data=data)
        return message._replace(type=codec.IMAGE, data=codec.encode_image(*stamped))
