"""From `vitac init` to a recorded demonstration, with a stand-in for every device."""

import json

import pytest

from arm_stand_ins import Operator, franky_sim
from fake_devices import bench_fixture, bus_fixture  # noqa: F401
from robotiq_responder import Responder
from vitac_bringup.devices import linux
from vitac_bringup.rigs.finding import init_rig
from vitac_bringup.teleop import jog
from vitac_wm.episodes import open_dataset
from vitac_wm.rig import read_rig


@pytest.mark.long
def test_only_the_arms_address_needs_typing(vitac, stack, tmp_path, bus, bench):
    bench.set_state(gels=["OG000001", "OG000002"])
    bus.video("Technologies__Inc._ZED-M")
    bus.usb("3938:1300")
    port = linux.SERIAL_BY_ID / "usb-FTDI_USB_TO_RS-485_A"
    hand = stack.enter_context(Responder(port, activated=False))
    path = init_rig(tmp_path / "lab.yaml", bench.python)
    # The second line and the small picture are for a computer that is no lab's.
    text = path.read_text().replace("address:", "address: 127.0.0.1\n    realtime: false")
    path.write_text(text.replace("[1280, 720]", "[672, 376]"))
    franky_sim(stack)

    checks = json.loads(vitac("doctor", path, "--json", code=1).stdout)["checks"]
    said = {check["name"]: check["text"] for check in checks}
    assert "is not activated" in said["gripper"] and "Hz, in mode" in said["arm"], said
    assert "kg declared" in said["payload"] and not hand.writes

    operator = Operator(stack, read_rig(path), tmp_path, "--task", "charger")
    operator.press("", "q: quit")
    operator.insist("a", "activating")
    hand.stage = 3
    operator.insist("e", "arm enabled")
    operator.insist(" ", "recording: ")
    assert len(hand.writes) == 2
    operator.wait_for(lambda: operator.press(jog.CLOSE) or hand.position > 50)
    operator.sees("a second goes by", 1.0)
    operator.press("s", "success: ")
    operator.quit()

    (episode,) = open_dataset(operator.out)
    steps = [step for step in episode.steps() if len(step.observation.images) == 3]
    widths_m = [step.observation.state.gripper_m for step in steps if step.observation.state]
    assert episode.outcome == "success" and min(widths_m) < 0.07
    assert steps[0].observation.images["tactile_right"].shape == (525, 300, 3)
    assert {effort for *_, effort in hand.writes} == {0}
