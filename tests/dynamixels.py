"""Eight Dynamixels on a pty, from ROBOTIS's description of protocol 2.0 and the control table.

Run as a program, they take their state from a JSON file, so that a test can move them.
"""

import json
import os
import pty
import select
import struct
import sys
import threading
import time
import tty
from pathlib import Path

import numpy as np

HEADER = b"\xff\xff\xfd\x00"
MODELS = (1220, 1030, 1220, 1030, 1220, 1220, 1220, 1220)
SIGNS = np.array([1, 1, 1, -1, 1, -1, 1, -1])
# Horns at quarter turns, and a trigger that rests anywhere.
OFFSETS = np.array([2, 1, 2, 0, -1, 3, 2, 1.3]) * np.pi / 2
CALIBRATION_POSE = (0, -0.7854, 0, -2.356, 0, 1.57, 0)
SYNC_READ, SYNC_WRITE, STATUS = 0x82, 0x83, 0x55
MODE, TORQUE, WATCHDOG, GOAL_CURRENT, POSITION = 11, 64, 98, 102, 132


def _crc_of_byte(byte):
    crc = byte << 8
    for _ in range(8):
        crc = (crc << 1 ^ 0x8005 * (crc >> 15)) & 0xFFFF
    return crc


CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc(data):
    value = 0
    for byte in data:
        value = (value << 8 ^ CRC_TABLE[value >> 8 ^ byte]) & 0xFFFF
    return struct.pack("<H", value)


class Dynamixels:
    def __init__(self, path):
        self.path, self.tables = Path(path), [bytearray(200) for _ in MODELS]
        self.silent, self.overloaded, self.deaf, self.writes = [], [], [], 0
        for table, model in zip(self.tables, MODELS, strict=True):
            struct.pack_into("<H", table, 0, model)
            table[MODE] = 3  # position
        self.move(CALIBRATION_POSE)
        self.plug_in()

    def move(self, joints, trigger=0.0, turns=0):
        angles = SIGNS * np.append(joints, trigger) + OFFSETS + 2 * np.pi * turns
        for table, angle in zip(self.tables, angles, strict=True):
            struct.pack_into("<i", table, POSITION, round(angle * 2048 / np.pi))

    def values(self, address, kind="B"):
        return [struct.unpack_from(f"<{kind}", table, address)[0] for table in self.tables]

    def plug_in(self):
        self._ours, self._theirs = pty.openpty()
        tty.setraw(self._theirs)
        self.path.symlink_to(os.ttyname(self._theirs))
        self._unplugged = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def unplug(self):
        if not self._unplugged.is_set():
            self._unplugged.set()
            self._thread.join()
            self.path.unlink()
            os.close(self._ours)
            os.close(self._theirs)

    def _serve(self):
        data = b""
        while not self._unplugged.is_set():
            if select.select([self._ours], [], [], 0.02)[0]:
                data += os.read(self._ours, 4096)
            while len(data) >= 7 and len(data) >= (end := 7 + data[5] + 256 * data[6]):
                packet, data = data[:end], data[end:]
                assert packet[:4] == HEADER and packet[-2:] == crc(packet[:-2])
                self._obey(packet[7], packet[8:-2].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd"))

    def _obey(self, instruction, parameters):
        (address, size), rest = struct.unpack_from("<HH", parameters), parameters[4:]
        if instruction == SYNC_READ:
            replies = b""
            for servo in rest:
                if servo in self.silent:
                    break  # the next waits for its turn, which never comes
                body = bytes([STATUS, 0x80 * (servo in self.overloaded)])
                body += self.tables[servo - 1][address : address + size]
                body = body.replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
                reply = HEADER + struct.pack("<BH", servo, len(body) + 2) + body
                replies += reply + crc(reply)
            os.write(self._ours, replies)
            return
        assert instruction == SYNC_WRITE
        self.writes += 1
        for at in range(0, len(rest), size + 1):
            table = self.tables[rest[at] - 1]
            is_locked = address < TORQUE and table[TORQUE]  # the EEPROM area
            if not is_locked and rest[at] not in self.deaf:
                table[address : address + size] = rest[at + 1 : at + 1 + size]


def obey_file(port, orders, report):
    servos = Dynamixels(port)
    while True:
        wanted = json.loads(orders.read_text())
        sway = wanted.get("sway", 0.0) * np.sin(2 * time.monotonic())
        servos.move(np.add(wanted["joints"], sway), wanted.get("trigger", 0.0))
        servos.silent = wanted.get("silent", [])
        state = {"torque": servos.values(TORQUE), "current": servos.values(GOAL_CURRENT, "h")}
        report.with_suffix(".new").write_text(json.dumps(state))
        report.with_suffix(".new").replace(report)
        time.sleep(0.02)


if __name__ == "__main__":
    obey_file(*map(Path, sys.argv[1:]))
