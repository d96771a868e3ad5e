"""The twin, the policy, the recorder and the world model, each in its own process, over DDS."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from rosbags.highlevel import AnyReader

from vitac_bringup.twin.start import Start
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Episode, codec, open_dataset


@pytest.fixture(scope="module")
def compared(vitac, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    arguments = (
        "twin",
        "pretrained",
        "scripted",
        "--episodes",
        2,
        "--seed",
        910_002,
        "--failures",
        0.5,
    )
    return json.loads(vitac("compare", *arguments, "--out", out, "--json").stdout)


def test_the_twin_labels_a_success_and_a_failure(compared):
    episodes = [Episode(trial["path"]) for trial in compared["trials"]]
    assert sorted(episode.outcome for episode in episodes) == ["failure", "success"]
    assert [episode.header.initial_state["seed"] for episode in episodes] == [910_002, 910_003]


def test_imagined_frames_come_first_and_resemble_the_real_ones(compared):
    assert list(compared["streams"]) == ["main", "wrist", "tactile_left", "tactile_right"]
    assert compared["ahead_share"] > 0.5
    assert all(stream["psnr"] > 20 for stream in compared["streams"].values())
    with av.open(compared["video"]) as video:
        assert video.streams.video[0].frames == sum(
            Episode(t["path"]).summary.steps for t in compared["trials"]
        )


def test_rosbags_finds_every_message_that_the_twin_published(compared):
    path = Path(compared["trials"][0]["path"])
    rig = Episode(path).rig
    with AnyReader([path]) as bag:
        for topic in ("main/image_raw", "tactile_right/image_raw", "joint_states", "applied/pose"):
            found = bag.messages(bag.topics[f"/twin/{topic}"].connections)
            stamps = [bag.deserialize(raw, c.msgtype).header.stamp for c, _, raw in found]
            steps = [rig.first_step_from(stamp.sec * 10**9 + stamp.nanosec) for stamp in stamps]
            assert len(steps) > 60
            assert steps == list(range(steps[0], steps[-1] + 1))


def test_the_recorded_commands_reproduce_the_trial_without_ros(compared):
    episode = Episode(compared["trials"][0]["path"])
    twin, steps = Twin(episode.rig, "cuboid"), list(episode.steps())
    twin.reset(Start(**episode.header.initial_state))
    again = twin.execute([step.applied for step in steps[1:]], len(steps) - 1)
    both = [
        (a.observation, b.observation)
        for a, b in zip(steps[1:], again, strict=True)
        if a.observation.state
    ]
    errors = [np.abs(a.state.base_T_tool - b.state.base_T_tool)[:3, 3].max() for a, b in both]
    assert np.median(errors) < 1e-4
    assert twin.outcome() == episode.outcome


def test_each_plan_is_published_before_its_first_action(compared):
    messages = list(
        Episode(compared["trials"][0]["path"]).messages(
            ["/twin/policy/plan", "/twin/requested/pose"]
        )
    )
    sent = sorted(messages, key=lambda message: message.sent_ns)
    assert [n for n, message in enumerate(sent) if message.type != codec.POSE] == list(
        range(0, len(sent), 13)
    )


def test_a_policys_fault_ends_the_run_with_its_cause(vitac, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("class Policy:\n    def act(self, observation):\n        return 3\n")
    result = vitac(
        "record", "twin", "--task", "cuboid", "--policy", "mine:Policy", "--out", "out", code=1
    )
    assert result.stderr.splitlines()[-1] == "vitac: Policy.act must return a list of Action"
    (episode,) = open_dataset("out")
    assert not episode.summary.complete and "a fault ended it" in episode.summary.problems[-1]


def interrupt_demo(folder, when):
    """Presses Ctrl-C, as a terminal does, once `when(seconds)` holds."""
    command = [sys.executable, "-m", "vitac_cli", "demo", "--episodes", "2", "--minutes", "0.05"]
    with (folder.parent / "said.txt").open("w+") as said:
        demo = subprocess.Popen([*command, "--out", folder], stderr=said, start_new_session=True)
        began, family = time.monotonic(), set()
        while demo.poll() is None and not when(time.monotonic() - began):
            assert time.monotonic() - began < 200
            family.update(psutil.Process(demo.pid).children(recursive=True))
            time.sleep(0.05)
        assert demo.poll() is None, "the demo ended before it could be interrupted"
        os.killpg(demo.pid, signal.SIGINT)
        assert demo.wait(30) in (130, -signal.SIGINT)
        said.seek(0)
        assert "Traceback" not in said.read()
    left = psutil.wait_procs(family, timeout=3)[1]
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(Path("/dev/shm").glob("fastdds*"))
    assert not list(folder.rglob("*.open"))


def test_ctrl_c_in_mid_episode_leaves_no_process_and_whole_files(vitac, tmp_path):
    folder = tmp_path / "demo"

    def in_second_episode(_):
        growing = [path for path in folder.glob("episodes/*.open") if path.stat().st_size > 1e6]
        return growing and list(folder.glob("episodes/*.mcap"))

    interrupt_demo(folder, in_second_episode)
    vitac("inspect", folder / "episodes")
    assert [episode.outcome is None for episode in open_dataset(folder)] == [False, True]


@pytest.mark.long
@pytest.mark.parametrize("after_s", [0.5, 2, 4, 6, 18, 22, 25, 29, 33, 38])
def test_ctrl_c_at_any_moment(vitac, tmp_path, after_s):
    interrupt_demo(tmp_path / "demo", lambda seconds: seconds > after_s)
    if list(tmp_path.rglob("*.mcap")):
        vitac("inspect", tmp_path / "demo")


@pytest.mark.long
def test_the_demo_leaves_a_video_and_a_report(vitac, tmp_path):
    printed = vitac("demo", "--out", tmp_path / "demo").stdout
    video, report = (Path(line.split(maxsplit=1)[1]) for line in printed.splitlines())
    assert video.stat().st_size > 50_000
    assert "imagined frames came before" in report.read_text()
    assert {e.outcome for e in open_dataset(tmp_path / "demo" / "episodes")} == {
        "success",
        "failure",
    }
