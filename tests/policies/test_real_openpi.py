"""Our server against openpi's client, and our client and export against openpi's own code."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lerobot_releases import clean_environment
from twin_rigs import twin_rig
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import Episode
from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot
from vitac_wm.errors import VitacError
from vitac_wm.policies import load_policy
from vitac_wm.policies.openpi.server import serving

pytestmark = pytest.mark.long
needs_openpi = pytest.mark.skipif(
    "OPENPI_PYTHON" not in os.environ,
    reason="openpi is not released as a package; set OPENPI_PYTHON to its environment's Python",
)
THEIR_CLIENT = """
import json, sys, numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
policy = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key="secret")
state = np.array([0.5, 0, 0.2, 1, 0, 0, 0, -1, 0, 0.07], np.float32)
request = {"observation.state": state, "observation.images.main": np.full((64, 96, 3), 9, np.uint8)}
replies = [policy.infer(request | {"prompt": "down"})["actions"].tolist() for _ in range(2)]
try:
    policy.infer({"prompt": "down"})
except RuntimeError as error:
    print(json.dumps([policy.get_server_metadata(), replies, str(error)]))
"""
SERVED = """
from vitac_wm.geometry.actions import Action
class Policy:
    def act(self, seen):
        assert seen.instruction == "down" and (seen.images["main"] == 9).all()
        return [Action(seen.state.base_T_tool, 0.01 * seen.step)] * 3
"""


def test_openpis_client_uses_our_server(tmp_path, monkeypatch):
    install = "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "client"
    subprocess.run([sys.executable, *install, "openpi-client==0.1.2"], check=True)
    (tmp_path / "served_to_openpi.py").write_text(SERVED)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("VITAC_POLICY_KEY", "secret")
    with serving("served_to_openpi:Policy", twin_rig(main={}), port=0) as address:
        command = [sys.executable, "-c", THEIR_CLIENT, address.rpartition(":")[2]]
        printed = subprocess.check_output(command, cwd=tmp_path / "client", timeout=60)
    greeting, replies, error = json.loads(printed)
    assert greeting["vitac"]["actions"] == "pose"
    pose = [0.5, 0, 0.2, 1, 0, 0, 0, -1, 0]
    assert np.allclose(replies, [[[*pose, 0]] * 3, [[*pose, 0.03]] * 3])
    assert "has no 'observation.state'" in error


@contextmanager
def openpi_server(name, home):
    page = (Path(__file__).parents[2] / "docs" / "openpi.md").read_text()
    documented = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = Path(__file__).with_name("in_openpi.py")
    command = [os.environ["OPENPI_PYTHON"], script, documented, name, str(port)]
    settings = {"HF_LEROBOT_HOME": str(home), "JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(command, env=clean_environment() | settings, cwd=home) as server:
        try:
            while True:
                assert server.poll() is None
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.5)
            yield f"ws://127.0.0.1:{port}"
        finally:
            server.terminate()


@needs_openpi
@pytest.mark.parametrize("name", ["pi05_charger", "pi05_charger_touch"])
def test_a_live_step_reaches_the_model_as_the_exported_one_and_its_commands_return(name, tmp_path):
    (path,) = simulate("charger", 1, tmp_path / "demos").paths
    export_lerobot(path, tmp_path / "lab" / "charger", "lerobot-v2.1")
    steps = list(Episode(path).steps())
    with openpi_server(name, tmp_path) as address:
        policy = load_policy(f"{address},checkpoint=first", load_rig("twin"))
        for k in (0, 20, len(steps) - 25):
            chunk = policy.act(steps[k].observation)
            for action, step in zip(chunk, steps[k + 1 : k + 13], strict=True):
                assert np.allclose(action.base_T_tool, step.applied.base_T_tool, atol=1e-5)
                assert action.gripper_m == pytest.approx(step.applied.gripper_m, abs=1e-5)
        with pytest.raises(VitacError, match="reports: ValueError: Prompt is required"):
            policy.act(replace(steps[0].observation, instruction=""))


@needs_openpi
def test_droids_transforms_take_our_request_and_their_steps_move_the_twin(tmp_path):
    with openpi_server("droid", tmp_path) as address:
        policy = f"{address},actions=joint-steps,keys=droid,touch=none,checkpoint=droid"
        fields = load_rig("twin").model_dump()
        fields["tasks"]["cuboid"]["time_limit_s"] = 1
        rig = type(load_rig("twin")).model_validate(fields)
        (path,) = simulate("cuboid", 1, tmp_path, rig=rig, policy=policy, executed_steps=8).paths
    steps = list(Episode(path).steps(roles=()))
    measured = [step.observation.state.joints for step in steps[:-1]]
    assert len(measured) == 15
    assert np.allclose([step.requested.joints for step in steps[1:]], np.add(measured, 0.02))
