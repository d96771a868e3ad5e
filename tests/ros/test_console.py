"""The Record and Compare tabs in Chromium, beside the terminal that started them."""

import json
import re
import time
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

from arm_stand_ins import Operator, franka_rig, franky_sim, node_of
from stand_in_rig import wait_until
from vitac_bringup.rigs import load_rig
from vitac_ros.gate_link import GateLink
from vitac_ros.intake import Intake
from vitac_ros.node import connect
from vitac_ros.outlet import Outlet
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import codec, open_dataset

WORDS = '<img src=x onerror="document.title=1"> & <b>go</b>'
POLICY = """
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action

class Lower:
    def act(self, observation):
        pose = observation.state.base_T_tool
        return [Action(poses.from_rpy((0, 0, -0.0003 * n)) @ pose, 0.07) for n in range(1, 21)]
"""
expect.set_options(timeout=60_000)


def address_of(operator):
    operator.wait_for(lambda: re.search(r"console: (\S+)\s", operator.screen))
    return re.search(r"console: (\S+)", operator.screen)[1]


def shown(page, selector):
    return page.locator(f"main:visible {selector}")


def enable(page):
    """A press before the gate has heard the source is refused."""
    for _ in range(30):
        page.keyboard.press("e")
        page.wait_for_timeout(800)
        if "arm enabled" in shown(page, ".arm-state").inner_text():
            return
    raise AssertionError(shown(page, ".controls").inner_text())


def test_recording_and_labelling_by_keyboard(stack, tmp_path, page):
    operator = Operator(
        stack, load_rig("twin"), tmp_path, "--task", "cuboid", "--instruction", WORDS
    )
    page.goto(address := address_of(operator))
    state, arm = shown(page, ".state"), shown(page, ".arm-state")
    expect(shown(page, "h1")).to_have_text(WORDS)
    expect(state).to_have_text("ready")
    expect(shown(page, ".tile:not(.blank)")).to_have_count(4)
    expect(shown(page, ".tile .status").first).to_have_text(re.compile(r"1\d Hz"))

    # A pedal's space must not press the button that was clicked last, and a held key counts once.
    page.get_by_role("button", name="Enable the keyboard").click()
    expect(arm).to_have_text("arm enabledfrom this tab")
    page.keyboard.press("x")
    expect(arm).to_contain_text("arm held")
    page.keyboard.down(" ")
    expect(state).to_contain_text(re.compile("recording [1-9]"))
    page.keyboard.up(" ")
    page.keyboard.down("s")
    expect(shown(page, ".notes")).to_contain_text("success: cuboid-")
    operator.press(" ", "success: ")
    expect(state).to_contain_text("recording")
    page.wait_for_timeout(800)
    page.keyboard.down("s")
    page.keyboard.press("Control+d")
    page.evaluate("() => document.body.appendChild(document.createElement('input')).focus()")
    page.keyboard.type("seed")
    page.evaluate("() => document.querySelector('body > input').remove()")
    page.keyboard.press("f")
    operator.press("", "failure: ")
    expect(arm).to_contain_text("arm held")
    expect(shown(page, ".figure b").first).to_have_text("2")
    expect(shown(page, ".figure b").nth(1)).to_have_text("2")

    page.keyboard.press("ArrowRight")
    first = min(operator.out.glob("*.mcap"), key=lambda path: path.stat().st_mtime_ns)
    expect(shown(page, ".start")).to_have_text(f"1 of 2: {first.name}")
    expect(shown(page, ".overlay:visible")).to_have_count(2)
    (tmp_path / "outside.mcap").write_bytes(first.read_bytes())
    for name in ("../outside.mcap", str(tmp_path / "outside.mcap")):
        assert (
            page.request.get(f"{address}starts/picture?role=main&episode={quote(name)}").status
            == 400
        )

    # A second tab catches up, and cannot move the first one's arm. Closing that one stops it.
    enable(page)
    other = page.context.new_page()
    other.goto(address)
    expect(shown(other, ".arm-state")).to_contain_text("from another tab")
    other.keyboard.press("h")
    expect(shown(other, ".notes")).to_contain_text("another tab has the arm")
    page.close()
    expect(shown(other, ".arm-state")).to_contain_text("arm held")
    operator.press("", "is closed, hidden or stalled")

    # The stop key works on a page that has shown only Review.
    other.goto(f"{address}#review")
    other.reload()
    expect(other.locator(".player")).to_be_visible()
    operator.insist("e", "arm enabled")
    other.keyboard.press("x")
    operator.press("", "arm disabled: stopped by the operator")
    other.get_by_role("link", name="Record").click()
    expect(shown(other, ".tile:not(.blank)")).to_have_count(4)

    # The rig does not need the console.
    (console := node_of(operator, "console")).suspend()
    try:
        expect(shown(other, ".tile.blank")).to_have_count(4)
        expect(shown(other, ".state")).to_have_text("not connected")
    finally:
        console.kill()
    operator.press(" ", "recording: ")
    operator.press("d", "discarded: ")
    operator.quit()
    episodes = sorted(open_dataset(operator.out), key=lambda episode: episode.header.created)
    assert [(e.outcome, e.header.instruction) for e in episodes] == [
        ("success", WORDS),
        ("failure", WORDS),
    ]


def test_a_comparison_with_the_operators_label(stack, tmp_path, page, vitac, monkeypatch):
    (tmp_path / "mine.py").write_text(POLICY)
    rig = load_rig("twin")
    short = rig.tasks["charger"].model_copy(update={"time_limit_s": 4})
    rig = rig.model_copy(update={"tasks": {"charger": short}})
    options = "--by-key", "--episodes", "2", "--executed-steps", "10"
    operator = Operator(
        stack, rig, tmp_path, "pretrained", "mine:Lower", *options, command="compare"
    )
    page.goto(address_of(operator))
    expect(shown(page, ".state")).to_have_text("model on timeready")
    expect(shown(page, ".controls")).to_be_visible()
    enable(page)
    page.keyboard.press(" ")
    expect(shown(page, ".tile:not(.blank)")).to_have_count(8)
    expect(shown(page, ".traces .legend")).to_have_text([re.compile(r"\d\.\d")] * 4)
    expect(shown(page, ".word")).to_have_text(re.compile("success|failure"))
    verdict = shown(page, ".word").inner_text()
    expect(shown(page, ".notes")).to_contain_text("unlabelled: ")
    page.keyboard.press("f")
    row = shown(page, "tbody tr")
    expect(row).to_have_text(
        "1failure" + {"failure": "agrees", "success": "false success"}[verdict]
    )

    page.reload()
    expect(row.locator(".vote")).to_have_count(3)
    expect(shown(page, ".word")).to_have_text(verdict)
    expect(shown(page, ".traces .legend")).to_have_text([re.compile(r"\d\.\d")] * 4)
    operator.quit()

    (real,) = open_dataset(operator.out)
    runs = open_dataset(operator.out / "imagined", imagined=True)
    assert [run.header.parent for run in runs] == [real.header.id] * 3
    assert real.header.policy.executed_steps == 10 and real.summary.complete
    plans = real.summary.topics["/twin/policy/plan"].messages
    assert 4 <= plans <= 6 and real.summary.topics["/twin/imagined/errors"].messages > 20
    monkeypatch.chdir(tmp_path)
    report = vitac("evaluate", "pretrained", "mine:Lower", "--real", operator.out, "--json").stdout
    assert json.loads(report)["agreement"] == (verdict == "failure")


@pytest.mark.long
def test_a_pasted_space_starts_no_trial_and_quitting_ends_one_at_once(stack, tmp_path):
    (tmp_path / "mine.py").write_text(POLICY)
    rig = load_rig("twin")
    operator = Operator(
        stack, rig, tmp_path, "pretrained", "mine:Lower", "--by-key", command="compare"
    )
    operator.press("", "q: quit")
    operator.insist("e", "arm enabled")
    operator.press("b g", "the policy is not started")
    operator.insist(" ", "recording: ")
    operator.press("", "recording 3 s")
    operator.press("q", ".mcap, unlabelled")
    operator.process.terminate()  # without waiting for the verdict
    operator.wait_for(lambda: operator.process.poll() is not None)
    (episode,) = open_dataset(operator.out)
    assert episode.summary.complete and episode.summary.steps < 20 * rig.rate_hz


SLOW_IN_THE_MODEL = """
import sys, time
if "world_model" in sys.argv[0]:
    Lower.act = lambda *_: time.sleep(600)
"""


@pytest.mark.long
def test_the_arm_is_stopped_while_the_last_verdict_is_awaited(stack, tmp_path):
    """No key is read then, so nothing else could stop it."""
    (tmp_path / "mine.py").write_text(POLICY + SLOW_IN_THE_MODEL)
    rig = load_rig("twin")
    gate = GateLink(stack.enter_context(connect(rig, "onlooker")), rig, "calibration")
    operator = Operator(
        stack, rig, tmp_path, "pretrained", "mine:Lower", "--by-key", command="compare"
    )
    operator.press("", "q: quit")
    operator.insist("e", "arm enabled")
    operator.insist(" ", "recording: ")
    operator.press("", "recording 2 s")
    operator.press("\n", "unlabelled: ")
    operator.insist("e", "arm enabled")
    operator.wait_for(lambda: gate.poll() or (gate.feedback and gate.feedback.holder))
    operator.press("s", "success: ")
    labelled_ns = time.time_ns()
    operator.wait_for(lambda: gate.poll() or gate.feedback.time_ns > labelled_ns + 2 * 10**9)
    assert (gate.feedback.state, gate.feedback.reason) == ("disabled", "stopped by the operator")
    assert operator.process.poll() is None and "verdict" not in operator.screen
    operator.process.terminate()
    operator.wait_for(lambda: operator.process.poll() is not None)


@pytest.mark.long
def test_a_stalled_tab_stops_a_real_arm_and_its_waiting_keys_do_nothing(
    stack, tmp_path, page, namespace
):
    franky_sim(stack)
    operator = Operator(stack, franka_rig(namespace=namespace), tmp_path, "--task", "peg")
    page.goto(address_of(operator))
    expect(shown(page, ".arm-state")).to_contain_text("arm held")
    enable(page)
    stall = "const end = performance.now() + 3000; while (performance.now() < end);"
    page.evaluate(f"() => {{ setTimeout(() => {{ {stall} }}) }}")
    time.sleep(0.5)
    page.keyboard.press("h")
    operator.press("", "is closed, hidden or stalled")
    expect(page.locator(".toast")).to_contain_text("that key is ignored")
    expect(shown(page, ".arm-state")).to_have_text("arm heldstopped by the operator")
    assert "homing" not in operator.screen

    enable(page)
    page.get_by_role("link", name="Review").click()
    operator.press("", "is closed, hidden or stalled")
    operator.quit()


@pytest.mark.long
def test_a_covered_camera_raises_the_flag_and_a_fault_cuts_the_trial_short(stack, tmp_path, page):
    (tmp_path / "mine.py").write_text(POLICY)
    rig = load_rig("twin")
    node = stack.enter_context(connect(rig, "meddler"))
    reset, flags = TriggerClient(node, "reset"), Intake(node, rig, ["imagined/surprise"])
    operator = Operator(
        stack, rig, tmp_path, "pretrained", "mine:Lower", "--by-key", command="compare"
    )
    page.goto(address_of(operator))
    expect(shown(page, ".controls")).to_be_visible()
    flags.drain()
    enable(page)
    page.keyboard.press(" ")
    expect(shown(page, ".surprise h2")).to_have_text("Surprisenone")
    expect(shown(page, ".traces .legend").first).to_have_text(re.compile(r"\d\.\d"))
    # Of two frames with one stamp, the first to come makes the step.
    (outlet := Outlet(node)).declare(topic := "/twin/main/image_raw", codec.IMAGE)
    wait_until(lambda: outlet.subscribers(topic) >= 4)
    soon, dark = rig.first_step_from(time.time_ns()) + 20, np.zeros((64, 96, 3), np.uint8)
    frames = (codec.encode_image(dark, rig.step_time_ns(soon + n), "") for n in range(8))
    outlet.publish(codec.Message(topic, codec.IMAGE, frame, 0) for frame in frames)
    expect(shown(page, ".surprise .reason")).to_contain_text("main departed from the imagined")
    reset.call()  # which takes the gate from the policy
    expect(shown(page, ".notes")).to_contain_text("cut short: ")
    raised = [codec.deserialise(message).data for message in flags.drain()]
    assert not raised[0] and any(raised)
    page.keyboard.press("f")
    operator.quit("")
    (episode,) = open_dataset(operator.out)
    assert episode.outcome == "failure" and not episode.summary.complete
