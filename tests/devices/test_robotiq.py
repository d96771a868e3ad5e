"""The driver and the real pymodbus, against a responder on a pty."""

import os
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import serial

from robotiq_responder import Responder
from vitac_bringup.devices import robotiq
from vitac_bringup.devices.linux import Unavailable
from vitac_bringup.devices.robotiq import PATIENCE_S, Robotiq
from vitac_wm.errors import VitacError
from vitac_wm.rig.schema import Gripper


@pytest.fixture
def hand(tmp_path):
    with Responder(tmp_path / "port") as responder:
        yield responder


@pytest.fixture
def driver(hand):
    with closing(Robotiq(Gripper(options={"port": hand.port}))) as opened:
        yield opened


def test_the_manuals_own_frames(hand):
    options = {"port": hand.port, "speed": 255, "force": 255, "open_count": 0}
    driver = Robotiq(Gripper(options=options))
    hand.canned = bytes.fromhex("09 04 06 B9 00 00 FF BD 00 5C 9A")
    status = driver.read()
    assert status.holds_object and not status.problem
    assert status.width_m == pytest.approx(0.085 * (230 - 0xBD) / 230)
    hand.canned = bytes.fromhex("09 10 03 E8 00 03 01 30")
    driver.move(0.085)
    assert hand.frames[-1] == bytes.fromhex("09 10 03 E8 00 03 06 09 00 00 00 FF FF 72 19")


def test_a_width_in_millimetres_is_refused():
    with pytest.raises(VitacError, match="in metres"):
        Robotiq(Gripper(options={"port": "/none"}, max_width_m=85))


def test_it_moves_gently_by_default_and_stays_in_its_travel(hand, driver):
    driver.read()
    for asked, reached in [(0.03, 0.03), (0.03, 0.03), (-1, 0), (float("nan"), 0), (9, 0.085)]:
        driver.move(asked)
        assert driver.read().width_m == pytest.approx(reached, abs=0.0002)
    assert hand.writes == [(0x0900, 150, 0), (0x0900, 230, 0), (0x0900, 3, 0)]
    assert min(hand.pauses_s) >= 0.005


def test_neither_starting_nor_stopping_relaxes_a_grasp(hand, driver):
    hand.position = 120
    driver.move(driver.read().width_m)
    assert driver.activate() == "the gripper is active already"
    driver.close()
    assert not hand.writes


def test_fingers_on_their_way_halt_when_the_commands_end(hand, driver):
    close, halt = (0x0900, 230, 0), (0x0100, 3, 0)
    hand.is_slow = True
    driver.read()
    driver.move(0)
    time.sleep(PATIENCE_S)
    driver.read()
    driver.read()
    assert hand.writes == [close, halt]
    driver.move(0)
    driver.close()
    assert hand.writes == [close, halt] * 2


def test_fingers_go_on_while_they_are_asked_to(hand, driver, monkeypatch):
    hand.is_slow, now_s = True, 0.0
    monkeypatch.setattr(
        robotiq, "time", SimpleNamespace(**vars(time) | {"monotonic": lambda: now_s})
    )
    for _ in range(5):
        driver.move(0)
        now_s += PATIENCE_S / 2
        driver.read()
    assert hand.writes == [(0x0900, 230, 0)]


def test_a_grasp_and_another_programs_move_are_not_halted(hand, driver):
    hand.goes = True
    driver.read()
    assert not hand.writes
    hand.object_at = 100
    driver.move(0)
    time.sleep(PATIENCE_S)
    assert driver.read().holds_object
    driver.close()
    assert hand.writes == [(0x0900, 230, 0)]


def test_contact_counts_only_for_the_request_that_is_echoed(hand, driver):
    hand.object_at, hand.current = 100, 25
    driver.read()
    driver.move(0)
    status = driver.read()
    assert status.holds_object and status.current_a == 0.25
    hand.echo = 17
    assert not driver.read().holds_object


def test_it_is_activated_only_when_asked(tmp_path):
    with Responder(tmp_path / "new", activated=False) as hand:
        driver = Robotiq(Gripper(options={"port": hand.port}))
        status = driver.read()
        assert "vitac activate" in status.problem and status.width_m is None and not hand.writes
        driver.activate()
        with pytest.raises(VitacError, match="is activating"):
            driver.activate()
        assert hand.writes == [(0, 0, 0), (0x0100, 0, 0)]
        hand.stage = 3
        assert driver.read().width_m == 0.085


@pytest.mark.parametrize(
    "fault, words, activates",
    [
        (5, "before its activation ended", False),
        (7, "before being activated", True),
        (8, "let it cool", False),
        (10, "24 V", True),
        (11, "emergency release", False),
        (12, "internal", True),
        (13, "blocked", True),
        (14, "too much current", True),
        (15, "emergency release", True),
    ],
)
def test_a_fault_is_named_and_left_to_the_operator(hand, driver, fault, words, activates):
    hand.fault = fault
    assert words in driver.read().problem and not hand.writes
    if activates:
        driver.activate()
    else:
        with pytest.raises(VitacError, match=words):
            driver.activate()
    assert len(hand.writes) == 2 * activates


def test_a_pause_in_traffic_is_no_fault(hand, driver):
    hand.fault = 9
    assert not driver.read().problem


@pytest.mark.parametrize("switch, broken", [("is_powered", False), ("garbles", True)])
def test_silence_and_noise(hand, driver, switch, broken):
    setattr(hand, switch, broken)
    with pytest.raises(Unavailable, match="24 V"):
        driver.read()
    setattr(hand, switch, not broken)
    assert driver.read().width_m == 0.085


def test_unplugging(hand, driver):
    driver.read()
    hand.unplug()
    for words in ("was unplugged", "is not attached"):
        with pytest.raises(Unavailable, match=words):
            driver.read()
    hand.plug()
    assert driver.read().width_m == 0.085 and not hand.writes


def test_a_port_that_is_taken_or_forbidden(hand, driver, monkeypatch):
    other = serial.Serial(str(hand.port), exclusive=True)
    with other, pytest.raises(Unavailable, match="stop the program that has it"):
        driver.read()
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(Unavailable, match="usermod -aG dialout"):
        driver.read()
