"""A 2F-85 on a pty, from its manual: Modbus RTU functions 4 and 16, and no exception replies."""

import os
import pty
import select
import struct
import threading
import time
import tty


def with_crc(body):
    crc = 0xFFFF
    for byte in body:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return body + struct.pack("<H", crc)


class Responder:
    def __init__(self, port, activated=True):
        self.port, self.stage, self.fault = port, 3 * activated, 0
        self.position, self.echo, self.current, self.object_at = 3 * activated, 0, 0, 230
        self.writes, self.frames, self.pauses_s = [], [], []
        self.is_powered, self.garbles, self.canned = True, False, None
        self._is_active, self._stopped_by, self._answered_s = activated, 0, 0.0
        self.goes, self.is_slow = False, False  # a slow one never arrives

    def __enter__(self):
        self._near, self._far = pty.openpty()
        tty.setraw(self._far)
        self.port.symlink_to(os.ttyname(self._far))
        self._plugged = True
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        return self

    def __exit__(self, *_):
        if self._plugged:
            self._plugged = False
            self._thread.join()
            self.port.unlink()
            os.close(self._near)
            os.close(self._far)

    plug, unplug = __enter__, __exit__

    def _serve(self):
        while self._plugged:
            if select.select([self._near], [], [], 0.01)[0]:
                frame = os.read(self._near, 256)
                self.frames.append(frame)
                self.pauses_s.append(time.monotonic() - self._answered_s)
                if self.is_powered and frame[0] == 9 and with_crc(frame[:-2]) == frame:
                    reply = self.canned or with_crc(self._answer(frame))
                    self._answered_s = time.monotonic()
                    os.write(self._near, reply[:-2] + b"??" if self.garbles else reply)

    def _answer(self, frame):
        if frame[1:6] == bytes.fromhex("1003e80003"):
            self._obey(*struct.unpack(">3H", frame[7:13]))
            return frame[:6]
        assert frame[1:6] == bytes.fromhex("0407d00003")
        flags = self._is_active | self.goes << 3 | self.stage << 4 | self._stopped_by << 6
        return bytes([9, 4, 6, flags, 0, self.fault, self.echo, self.position, self.current])

    def _obey(self, action, target, effort):
        self.writes.append((action, target, effort))
        self.goes = bool(action & 0x0800)
        if not action & 0x0100:
            self._is_active, self.stage, self.fault = False, 0, 0
        elif not self._is_active:
            self._is_active, self.stage, self.position = True, 1, 3
        elif self.goes and self.is_slow:
            self.echo, self._stopped_by = target, 0
        elif self.goes:
            self.echo, self.position = target, min(target, self.object_at)
            self._stopped_by = 2 if target > self.object_at else 3
