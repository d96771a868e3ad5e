"""The leader's eight Dynamixels, in current mode on one serial port."""

import fcntl
import struct
import termios
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vitac_bringup.teleop.config import Factr
from vitac_wm.errors import VitacError, missing_extra

IDS = list(range(1, 9))
BAUD = 4_000_000
# Model number, and counts of current for one Nm.
MODELS = {"XC330_T288_T": (1220, 1158.73), "XM430_W210_T": (1030, 371.7)}
MOST_CURRENT = 900
RAD_PER_COUNT, RAD_S_PER_COUNT = np.pi / 2048, 0.229 * np.pi / 30
# Address and bytes in the control table.
MODEL, RETURN_DELAY, MODE, TORQUE = (0, 2), (9, 1), (11, 1), (64, 1)
WATCHDOG, GOAL_CURRENT, MOTION = (98, 1), (102, 2), (128, 8)
CURRENT_MODE, HARDWARE_ALERT = 0, 0x80
WATCHDOG_S, WATCHDOG_COUNT_S = 0.2, 0.02
READ_WAIT_S = 0.005
USB_SERIAL = Path("/sys/bus/usb-serial/devices")


class Servos:
    """Opening only reads. Any failure is a VitacError, after which it must be closed."""

    def __init__(self, factr: Factr) -> None:
        try:
            import dynamixel_sdk
        except ModuleNotFoundError as error:
            raise missing_extra(error) from None
        self._path, self._types = factr.port, factr.dynamixel.servo_types
        self._counts_per_nm = np.array([MODELS[name][1] for name in self._types])
        self._port: Any = dynamixel_sdk.PortHandler(str(factr.port))
        self._packets: Any = dynamixel_sdk.PacketHandler(2.0)
        self._powered, self._written_s = False, 0.0
        try:
            self._port.setBaudRate(BAUD)
            self._port.ser.timeout = READ_WAIT_S  # or the SDK spins while it waits
            fcntl.flock(self._port.ser, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (OSError, termios.error) as error:
            self.close()
            raise VitacError(
                f"cannot open the leader's port {factr.port} ({error}); check the cable, that you"
                " are in the dialout group, and that no other program has it"
            ) from None
        try:
            self._check()
        except VitacError:
            self.close()
            raise

    def _check(self) -> None:
        timer = USB_SERIAL / self._path.resolve().name / "latency_timer"
        self.latency_timer_ms = int(timer.read_text()) if timer.exists() else None
        if self.latency_timer_ms not in (1, None):
            raise VitacError(
                f"the leader's USB latency timer is {self.latency_timer_ms} ms, and must be 1;"
                f" run: echo 1 | sudo tee {timer}"
            )
        for servo, name, data in zip(IDS, self._types, self._read(MODEL), strict=True):
            if (model := int.from_bytes(data, "little")) != MODELS[name][0]:
                raise VitacError(f"the leader's servo {servo} is model {model}, not an {name}")

    def power(self) -> None:
        """Switches torque on, at zero current."""
        self._powered = True
        for register, value in (
            (TORQUE, 0),
            (WATCHDOG, 0),  # clears one that has tripped
            (RETURN_DELAY, 0),
            (MODE, CURRENT_MODE),
            (GOAL_CURRENT, 0),
            (WATCHDOG, round(WATCHDOG_S / WATCHDOG_COUNT_S)),
            (TORQUE, 1),
        ):
            self._write(register, [value] * len(IDS))
            # A write to all gets no reply, and a servo in position mode would jump.
            for servo, data in zip(IDS, self._read(register), strict=True):
                if int.from_bytes(data, "little") != value:
                    raise VitacError(f"the leader's servo {servo} refused a setting; restart it")
        self._written_s = time.monotonic()

    def motion(self) -> tuple[np.ndarray, np.ndarray]:
        """Angles (rad) and speeds (rad/s), as the servos count them."""
        counts = np.array([struct.unpack("<ii", data) for data in self._read(MOTION)])
        return counts[:, 1] * RAD_PER_COUNT, counts[:, 0] * RAD_S_PER_COUNT

    def exert(self, torques_nm: np.ndarray) -> None:
        before_s, self._written_s = self._written_s, time.monotonic()
        if self._written_s - before_s > WATCHDOG_S:
            raise VitacError("the leader's loop stalled, which trips the servos' watchdog")
        if not np.isfinite(torques_nm).all():
            raise VitacError("the leader's torques are not numbers")
        currents = (torques_nm * self._counts_per_nm).clip(-MOST_CURRENT, MOST_CURRENT)
        self._write(GOAL_CURRENT, currents.round().astype(int).tolist())

    def close(self) -> None:
        """Zeroes the current and switches torque off, so the leader falls unless it is held."""
        if self._powered:
            self._powered = self._port.is_using = False  # a cut-off call leaves the port busy
            for register in (GOAL_CURRENT, TORQUE):
                with suppress(VitacError):
                    self._write(register, [0] * len(IDS))
        if self._port.is_open:
            with suppress(OSError, termios.error):
                self._port.ser.flush()
            self._port.closePort()

    def _read(self, register: tuple[int, int]) -> list[bytes]:
        try:
            return self._read_once(register)
        except VitacError:  # one garbled reply is no reason to let the leader fall
            return self._read_once(register)

    def _read_once(self, register: tuple[int, int]) -> list[bytes]:
        """The SDK's group read hides hardware errors, and gives a silent servo's value as 0."""
        values = []
        with self._plugged_in():
            if self._packets.syncReadTx(self._port, *register, IDS, len(IDS), False):
                raise OSError
            for servo in IDS:
                data, result, error = self._packets.readRx(self._port, servo, register[1])
                if result or len(data) != register[1]:
                    raise VitacError(
                        f"the leader's servo {servo} does not answer; check its power and cable,"
                        " its id, and that it is set to 4 Mbaud"
                    )
                if error & HARDWARE_ALERT:
                    raise VitacError(
                        f"the leader's servo {servo} has shut down, as after overload or heat;"
                        " let it cool, then switch its power off and on"
                    )
                values.append(bytes(data))
        return values

    def _write(self, register: tuple[int, int], values: list[int]) -> None:
        data = [
            byte
            for servo, value in zip(IDS, values, strict=True)
            for byte in (servo, *value.to_bytes(register[1], "little", signed=True))
        ]
        with self._plugged_in():
            if self._packets.syncWriteTxOnly(self._port, *register, data, len(data)):
                raise OSError

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error):
            raise VitacError(f"the leader's port {self._path} is unplugged") from None


@dataclass(frozen=True)
class LeaderProbe:
    read_hz: float
    latency_timer_ms: int | None  # None where the port has no such timer


def probe(factr: Factr, reads: int = 100) -> LeaderProbe:
    """Checks the port, its timer and the servos' models, and writes to no servo."""
    with closing(Servos(factr)) as servos:
        began_s = time.monotonic()
        for _ in range(reads):
            servos.motion()
        return LeaderProbe(reads / (time.monotonic() - began_s), servos.latency_timer_ms)
