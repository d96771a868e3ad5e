"""A Robotiq 2F-85 over Modbus RTU."""

import logging
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from vitac_bringup.devices import linux
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError
from vitac_wm.rig.schema import Gripper, Section
from vitac_wm.rig.yaml_file import parse_options

COMMAND_REGISTER, STATUS_REGISTER = 1000, 2000
ACTIVE, GO_TO = 0x0100, 0x0800
ACTIVATING, ACTIVATED = 1, 3
AMPS_PER_COUNT = 0.01
WIDEST_M = 0.15
BETWEEN_REQUESTS_S, TIMEOUT_S = 0.005, 0.15
PATIENCE_S = 0.1

ACTIVATE = "empty the fingers and run `vitac activate` on the rig"
# 9, a second without traffic, is left out: polling ends it.
FAULTS = {
    5: "was commanded before its activation ended",
    7: f"was commanded before being activated; {ACTIVATE}",
    8: "is too hot; let it cool",
    10: f"had too low a voltage; check the 24 V supply, then {ACTIVATE}",
    11: "is in an emergency release",
    12: f"has an internal fault; {ACTIVATE}",
    13: f"was blocked while activating; {ACTIVATE}",
    14: f"drew too much current; {ACTIVATE}",
    15: f"has made an emergency release; {ACTIVATE}",
}
NEEDS_ACTIVATION = (0, 7, 10, 12, 13, 14, 15)


class Options(Section):
    port: Path
    device_id: int = Field(9, ge=1, le=247)
    # From 0 to 255. The lowest spares the gels.
    speed: int = Field(0, ge=0, le=255)
    force: int = Field(0, ge=0, le=255)
    open_count: int = Field(3, ge=0, le=255)
    closed_count: int = Field(230, ge=0, le=255)

    @model_validator(mode="after")
    def _ordered(self) -> "Options":
        if self.open_count >= self.closed_count:
            raise ValueError("open_count must be below closed_count")
        return self


class Status(NamedTuple):
    time_ns: int
    width_m: float | None  # unknown until it has been activated
    current_a: float
    holds_object: bool
    problem: str  # why it takes no commands
    needs_activation: bool


class Robotiq:
    """The fingers travel only while `move` is repeated, so whatever holds the arm halts them too.

    Only `move` and `activate` set them going. Halted, left alone or unpowered, they keep a grasp.
    """

    def __init__(self, gripper: Gripper) -> None:
        self.options = parse_options(Options, gripper.options, "gripper")
        if gripper.max_width_m > WIDEST_M:  # or the gate's widest would mean shut
            raise VitacError(f"gripper.max_width_m is in metres, and at most {WIDEST_M:g}")
        self._counts = self.options.closed_count, self.options.open_count
        self._widths_m = 0.0, gripper.max_width_m
        self._client: Any = None
        self._answered_s = 0.0
        self._position = 0
        self._target: int | None = None
        self._travels, self._asked_s = False, np.inf

    def read(self) -> Status:
        """Opens the port if need be. Call it often: a second of silence is a fault."""
        reply, time_ns = self._request("read_input_registers", STATUS_REGISTER, count=3)
        flags, fault = reply.registers[0] >> 8, reply.registers[1] >> 8 & 0x0F
        self._position, current = divmod(reply.registers[2], 256)
        goes, stage, stopped_by = bool(flags & GO_TO >> 8), flags >> 4 & 3, flags >> 6
        fault = 0 if fault == 9 else fault
        problem = FAULTS.get(fault, f"has fault {fault}") if fault else ""
        if not problem and stage != ACTIVATED:
            problem = "is activating" if stage == ACTIVATING else f"is not activated; {ACTIVATE}"
        if problem:
            self._target = None
        width_m = float(np.interp(self._position, self._counts[::-1], self._widths_m[::-1]))
        # The contact flags speak of the last request that it has echoed.
        is_current = self._target in (None, reply.registers[1] & 0xFF)
        self._travels = not problem and (not is_current or (goes and not stopped_by))
        self._halt_after(PATIENCE_S)
        return Status(
            time_ns,
            width_m if stage == ACTIVATED else None,
            current * AMPS_PER_COUNT,
            is_current and goes and stopped_by in (1, 2),
            problem,
            bool(problem) and fault in NEEDS_ACTIVATION and (stage != ACTIVATING or fault > 0),
        )

    def move(self, width_m: float) -> None:
        """For a gripper whose last status had no problem."""
        if not np.isfinite(width_m):
            return
        self._asked_s = time.monotonic()
        target = round(float(np.interp(width_m, self._widths_m, self._counts)))
        # A gate begins by holding the measured width, and sending that would relax a grasp.
        if self._target is None and abs(target - self._position) <= 1:
            return
        if target != self._target:
            effort = self.options.speed << 8 | self.options.force
            self._write(ACTIVE | GO_TO, target, effort)
            self._target, self._travels = target, True

    def _halt_after(self, unasked_s: float) -> None:
        if self._travels and time.monotonic() - self._asked_s >= unasked_s:
            self._write(ACTIVE, self._position, 0)
            self._target, self._travels = None, False

    def activate(self) -> str:
        """Begins a full stroke of the fingers, which drops whatever they hold."""
        status = self.read()
        if not status.problem:
            return "the gripper is active already"
        if not status.needs_activation:
            raise VitacError(f"the gripper {status.problem}")
        self._write(0, 0, 0)
        self._write(ACTIVE, 0, 0)
        return "activating: the fingers close and open once"

    def close(self) -> None:
        with suppress(Unavailable):
            self._halt_after(0)
        self._disconnect()

    def _disconnect(self) -> None:
        client, self._client, self._target = self._client, None, None
        if client:
            with suppress(OSError):
                client.close()

    def _write(self, *registers: int) -> None:
        self._request("write_registers", COMMAND_REGISTER, values=list(registers))

    def _request(self, function: str, address: int, **fields: Any) -> tuple[Any, int]:
        """The reply, and the time halfway to it."""
        from pymodbus.exceptions import ModbusException, ModbusIOException

        port, client = self.options.port, self._client or self._connect()
        time.sleep(max(0.0, self._answered_s + BETWEEN_REQUESTS_S - time.monotonic()))
        asked_ns = time.time_ns()
        try:
            reply = getattr(client, function)(address, device_id=self.options.device_id, **fields)
        except ModbusIOException:
            reply = None
        except (ModbusException, OSError, termios.error):
            self._disconnect()
            raise Unavailable(f"{port} was unplugged") from None
        self._answered_s = time.monotonic()
        if reply is None or reply.isError() or len(reply.registers) < fields.get("count", 0):
            self._disconnect()
            advice = "check its 24 V supply, the RS-485 wires, and that this is its port"
            raise Unavailable(f"no gripper answers on {port}; {advice}")
        return reply, (asked_ns + time.time_ns()) // 2

    def _connect(self) -> Any:
        import serial  # noqa: F401  # pymodbus would report its absence as a port that is busy
        from pymodbus.client import ModbusSerialClient

        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
        port = self.options.port
        linux.check_access(port, "dialout", linux.serial_ports())
        client = ModbusSerialClient(str(port), baudrate=115200, timeout=TIMEOUT_S, retries=0)
        if not client.connect():
            raise Unavailable(f"{port} does not open; stop the program that has it")
        self._client = client
        return client
