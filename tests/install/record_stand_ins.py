"""Records three seconds of stand-in drivers into ./data, with the installed `vitac record`.

It runs in the environment under test, so it imports only what a recording-only install has.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from vitac_ros.node import connect
from vitac_ros.triggers import TriggerClient
from vitac_wm.rig import read_rig

RIG = """
rate_hz: 5
step_delay_s: 0.3
streams:
  main: {topic: main/image_raw, size: [640, 480], rate_hz: 5}
  tactile_left: {topic: left/image_raw, size: [48, 32], rate_hz: 10}
arm:
  joints: {topic: joints, rate_hz: 10}
  pose: {topic: pose, rate_hz: 10}
gripper:
  state: {topic: gripper, rate_hz: 10}
"""
Path("lab.yaml").write_text(RIG)
Path("faults.json").write_text("{}")
rig, stand_in = read_rig("lab.yaml"), Path(__file__).parents[1] / "stand_in.py"
# Best effort loses frames this large, unless this ROS has read our transport profile.
settings = json.dumps({"folder": ".", "best_effort": ["main"]})
vitac = Path(sys.executable).with_name("vitac")
command = [vitac, "record", "lab.yaml", "--task", "peg", "--out", "data", "--port", "8470"]

with (
    subprocess.Popen([sys.executable, stand_in, rig.model_dump_json(), settings]) as drivers,
    subprocess.Popen(command, stdin=subprocess.PIPE) as recording,
):
    try:
        with connect(rig, "test") as node:
            start, success = (TriggerClient(node, f"recorder/{n}") for n in ("start", "success"))
            start.call_until_accepted()
            time.sleep(3)
            success.call()
        with build_opener(ProxyHandler({})).open("http://127.0.0.1:8470") as page:
            assert b"<script" in page.read()
        recording.communicate(b"q", timeout=60)
    finally:
        drivers.terminate()
        recording.terminate()
sys.exit(recording.returncode)
