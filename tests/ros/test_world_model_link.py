"""A slow, dead or distant world model, and a rig that does not depend on it."""

import json
import subprocess
import sys
import threading
import time
from itertools import pairwise

import numpy as np
import pytest

from arm_stand_ins import node_of
from samples import random_steps
from stand_in_rig import small_rig, wait_until
from two_computers import cabled_computers, started
from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_ros.compare.outputs import Outputs
from vitac_ros.doctor.model_host import model_host
from vitac_ros.intake import Intake
from vitac_ros.node import connect, spin_once
from vitac_ros.triggers import serve
from vitac_wm.episodes import Episode, codec
from vitac_wm.policies import policy_info
from vitac_wm.policies.openpi.server import serving
from vitac_wm.rig import Rig

VITAC = sys.executable, "-m", "vitac_cli"
MODEL_STEP_BYTES = 3 * 2 * (96 * 64 + 48 * 64)
ONLOOKER = """
import sys, time
from vitac_bringup.rigs import load_rig
from vitac_ros.node import connect
from vitac_ros.transport import across_hosts
with connect(across_hosts(load_rig(sys.argv[1])), "onlooker") as node:
    time.sleep(2)
    print(*node.get_node_names(), *(name for name, _ in node.get_service_names_and_types()))
"""


class Run:
    def __init__(self, stack, folder, *command):
        self._log = folder / f"{len(list(folder.glob('*.log')))}.log"
        log = stack.enter_context(self._log.open("w"))
        self.process = started(stack, command, stdout=subprocess.PIPE, stderr=log)
        stack.callback(self._interrupt)

    def _interrupt(self):
        self.process.terminate()
        self.process.wait(60)

    def says(self, text):
        wait_until(lambda: text in self._log.read_text() or self.process.poll() is not None, 120)
        assert text in self._log.read_text()

    def report(self):
        printed = self.process.communicate(timeout=200)[0]
        assert self.process.returncode == 0, self._log.read_text()
        return json.loads(printed)


def ran_undisturbed(trial):
    """The expert succeeded, no message was lost, and no command waited."""
    episode = Episode(trial["path"])
    sent = [message.sent_ns for message in episode.messages(["/twin/requested/pose"])]
    longest_s = max(later - earlier for earlier, later in pairwise(sent)) / 1e9
    lost = sum(topic.lost for topic in episode.summary.topics.values())
    return (episode.outcome, episode.summary.complete, lost) == (
        "success",
        True,
        0,
    ) and longest_s < 1


def imagined_frames(trial):
    topic = Episode(trial["path"]).summary.topics.get("/twin/imagined/main/image_raw")
    return topic.messages if topic else 0


@pytest.mark.long
def test_a_slow_or_dead_model_delays_nothing_and_is_told_of(stack, tmp_path):
    arguments = "twin", "pretrained", "scripted", "--episodes", "3", "--out", tmp_path, "--json"
    run = Run(stack, tmp_path, *VITAC, "compare", *arguments)
    run.says("the disk has room")
    model = node_of(run, "world_model")
    model.suspend()
    try:
        run.says("too slow for the policy, and skips ahead")
        run.says("does not answer; the rig goes on")
    finally:
        model.resume()
    run.says("on time again")
    run.says("trial 2 of 3")
    model.kill()
    run.says("the world_model process ended (Killed); the rig goes on without it")
    trials = run.report()["trials"]
    assert all(map(ran_undisturbed, trials))
    assert imagined_frames(trials[1]) > 24 >= imagined_frames(trials[2])


@pytest.mark.long
def test_a_model_on_another_host_gets_small_frames_and_cannot_reach_the_arm(stack, tmp_path):
    at_rig, at_model = cabled_computers(stack)
    fields = load_rig("twin").model_dump() | {"discovery": "world_model"}
    for role in ("main", "wrist"):
        stream = fields["streams"][role]
        doubled = {name: 2 * stream["intrinsics"][name] for name in ("fx", "fy", "cx", "cy")}
        stream |= {"size": (192, 128), "intrinsics": doubled}
    (rig := tmp_path / "rig.yaml").write_text(Rig.model_validate(fields).model_dump_json())

    def output(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def sent_bytes():
        (cable,) = json.loads(output(*at_rig, "ip", "-j", "-s", "link", "show", "cable"))
        return cable["stats64"]["tx"]["bytes"], time.monotonic()

    Run(stack, tmp_path, *at_model, *VITAC, "world-model", rig, "pretrained")
    arguments = rig, "remote", "scripted", "--episodes", "4", "--out", tmp_path, "--json"
    run = Run(stack, tmp_path, *at_rig, *VITAC, "compare", *arguments)
    run.says("the disk has room")
    before, before_s = sent_bytes()
    seen = output(*at_model, sys.executable, "-c", ONLOOKER, rig).split()
    after, after_s = sent_bytes()
    assert 0.5 < (after - before) / (after_s - before_s) / (15 * MODEL_STEP_BYTES) < 1.5
    assert "compare" in seen and not [name for name in seen if "gate" in name or "policy" in name]

    run.says("trial 1 of 4")
    time.sleep(1)
    output(*at_model, "ip", "link", "set", "cable", "down")
    run.says("does not answer; the rig goes on")
    run.says("trial 2 of 4")
    output(*at_model, "ip", "link", "set", "cable", "up")
    output(*at_model, "ip", "route", "add", "224.0.0.0/4", "dev", "cable")
    run.says("on time again")
    trials = run.report()["trials"]
    assert all(map(ran_undisturbed, trials))
    assert imagined_frames(trials[0]) > 24 < imagined_frames(trials[3])

    checked = subprocess.run(
        [*at_rig, *VITAC, "doctor", rig, "--out", tmp_path, "--json"], capture_output=True
    )
    (link,) = (c for c in json.loads(checked.stdout)["checks"] if c["name"] == "world model")
    assert link["level"] == "ok" and "its clock is" in link["text"], link


@pytest.mark.long
def test_a_served_policy_runs_on_the_rig_and_its_second_server_in_the_model(stack, tmp_path, vitac):
    rig = load_rig("twin")
    first, second = (stack.enter_context(serving("pretrained", rig, port=0)) for _ in range(2))
    arguments = "twin", "pretrained", first, "--free-policy", second, "--seed", 400_000
    (trial,) = json.loads(vitac("compare", *arguments, "--out", tmp_path, "--json").stdout)[
        "trials"
    ]
    episode = Episode(trial["path"])
    assert episode.header.policy.is_same(policy_info("pretrained", rig))
    assert episode.summary.complete and len(trial["votes"]) == 3 and imagined_frames(trial) > 24
    states = [step.observation.state for step in episode.steps(())]
    assert np.ptp([state.base_T_tool[2, 3] for state in states if state]) > 0.05


def test_the_doctor_measures_a_clock_that_is_behind(stack, namespace):
    rig, done = small_rig(namespace, discovery="world_model"), threading.Event()
    node = stack.enter_context(connect(rig, "world_model"))
    serve(node, topics.MODEL_CLOCK, lambda: time.time_ns() - 3_000_000_000)

    def answer():
        while not done.is_set():
            spin_once(node)

    (thread := threading.Thread(target=answer)).start()
    stack.callback(thread.join)
    stack.callback(done.set)
    (check,) = model_host(rig)
    offset_ms, _, within_ms, _, order = check.text.removeprefix("its clock is ").split()[:5]
    assert abs(float(offset_ms) - 3000) <= float(within_ms) + 0.1
    assert order.startswith("behind") and check.level == "warning"
    assert not list(model_host(small_rig(namespace)))


def test_imagined_frames_have_the_rigs_stamps_whatever_the_models_clock(stack, namespace):
    rig = small_rig(namespace)
    node = stack.enter_context(connect(rig, "compare"))
    outputs, intake, heard = (
        Outputs(node, rig),
        Intake(node, rig, ["imagined/free_2/main/image_raw"]),
        [],
    )
    step = random_steps(1)[0]
    wait_until(lambda: outputs.frames("free_2", step, 101) or heard.extend(intake.drain()) or heard)
    assert codec.stamp_ns(heard[0].data) == rig.step_time_ns(101)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("compare twin remote scripted", "discovery: world_model"),
        ("world-model twin pretrained", "discovery: world_model"),
        ("compare twin pretrained scripted --starts nowhere", "no folder at nowhere"),
    ],
)
def test_a_mistake_gets_one_line(vitac, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (line,) = vitac(*arguments.split(), code=1).stderr.splitlines()
    assert message in line and not list(tmp_path.iterdir())
