"""What commands.py runs. A word in braces is a form of input; see commands_inputs.py."""

import json
from collections.abc import Callable
from subprocess import Popen
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

SMALL = ("small",)
ALL = "small", "3000-episodes", "10-minutes", "720p"
ONE_EPISODE = "small", "10-minutes", "720p"
# Videos for 3,000 episodes, or the model on every step, take minutes. --inputs runs those too.
FEWER = "small", "300-episodes", "10-minutes", "720p"
TENTHS = "small", "300-episodes", "1-minute", "720p"
MANY = "small", "300-episodes", "720p"
# Only one frame of each is read, and the shipped policy takes only the twin's shape of picture.
STARTS = "small", "300-episodes"


class Job(NamedTuple):
    """A `vitac` command with the function that it calls, or else a function alone."""

    words: str
    function: str
    inputs: tuple[str, ...] = SMALL
    peer: str = "python"
    is_command: bool = True
    client: Callable[[Popen], None] | None = None  # of a server, which is then stopped
    pieces: Callable[[int], int] = int  # that it works on, in an episode of so many steps
    makes: str | None = None  # its output is kept, as this form of input


def open_first_picture(server: Popen) -> None:
    """Asks what the page does."""
    episodes = f"{server.stdout.readline().strip()}review/episodes"
    fetch = build_opener(ProxyHandler({})).open
    first = f"{episodes}/{json.load(fetch(episodes))[0]['key']}"
    fetch(first).read()
    fetch(f"{first}/rows/0/0?contact").read()


def wait_until_served(server: Popen) -> None:
    next(line for line in server.stderr if "ws://" in line)


def scored_windows(steps: int) -> int:
    return (steps - 13) // 6 + 1


def _peer(words: str, function: str) -> Job:
    return Job(words, f"commands_peers:{function}", is_command=False)


def _call(words: str, function: str, peer: str) -> Job:
    return Job(words, f"commands_calls:{function}", ALL, peer, is_command=False)


def _model(words: str, function: str, inputs: tuple[str, ...]) -> Job:
    return Job(words, f"vitac_wm.{function}", inputs, "torch-and-read")


PEERS = {
    "python": _peer("{out}", "python"),
    "torch-and-read": _peer("{data}", "torch_and_read"),
    "mcap-summaries": _peer("{data}", "mcap_summaries"),
    "mcap-read": _peer("{data}", "mcap_read"),
    "mcap-read-one": _peer("{episode}", "mcap_read"),
    "mcap-copy": _peer("{data} {out}", "mcap_copy"),
    "rosbags-decode": _peer("{data}", "rosbags_decode"),
    "rosbags-to-x264": _peer("{data} {out}", "rosbags_to_x264"),
    "av-decode": _peer("{lerobot}", "av_decode"),
    "opencv-hand-eye": _peer("{board}", "opencv_hand_eye"),
}

_FORMATS, _CALIBRATION = "vitac_wm.episodes.formats", "vitac_calibration"
_INSPECT, _IMPORT = "vitac_wm.episodes.inspection:inspect_path", "importing:import_episodes"
JOBS = {
    "help": Job("--help", ""),
    "init": Job("init {out}", "vitac_bringup.rigs.finding:init_rig"),
    "layout": Job("layout twin --out {out}", "vitac_ros.layouts:write_layouts"),
    "doctor": Job("doctor twin --seconds 1", "vitac_ros.doctor:examine"),
    "simulate": Job(
        "simulate --task cuboid --episodes 3 --seed 450000 --workers 1 --out {out}",
        "vitac_bringup.twin.simulate:simulate",
    ),
    "fit-look": Job(
        "fit-look {presses} --background {presses}/background.png --ball-mm 8 --gel-width-mm 16 "
        "--out {out}",
        "vitac_bringup.twin.look_fitting:fit_look_to_files",
    ),
    "calibrate-board": Job("calibrate board --out {out}.pdf", f"{_CALIBRATION}.sheet:write_sheet"),
    "calibrate-solve": Job(
        "calibrate solve {board} --out {out}",
        f"{_CALIBRATION}.solve:solve_folder",
        ("small", "720p"),
        "opencv-hand-eye",
    ),
    "calibrate-show": Job("calibrate show {rig}", f"{_CALIBRATION}.results:in_force"),
    "calibrate-use": Job(
        "calibrate use {rig} {calibrated}/wrist.calib --camera wrist",
        f"{_CALIBRATION}.exchange:use_file",
    ),
    "calibrate-export": Job(
        "calibrate export {rig} --camera wrist --out {out}", f"{_CALIBRATION}.exchange:write_calib"
    ),
    "calibrate-attach": Job(
        "calibrate attach {rig} {copy}", f"{_CALIBRATION}.attaching:attach", ALL, "mcap-read"
    ),
    "open_dataset": _call("{data}", "open_episodes", "mcap-summaries"),
    "steps": _call("{data}", "read_steps", "rosbags-decode"),
    "write_episode": _call("{data} {out}", "write_steps", "mcap-copy"),
    "inspect": Job("inspect {data}", _INSPECT, ALL, "mcap-read"),
    "inspect-bags": Job("inspect {bags}", _INSPECT, ALL, "mcap-read"),
    "view": Job(
        "view {data} --port 0",
        "vitac_wm.imagination.reviewing:view",
        ALL,
        "mcap-summaries",
        client=open_first_picture,
    ),
    "replay": Job(
        "replay {episode} --speed 1000 --delay 0",
        "vitac_ros.replaying:replay",
        ONE_EPISODE,
        "mcap-read-one",
    ),
    "import-bags": Job(
        "import {bags} --rig {rig} --task cuboid --out {out}",
        f"{_FORMATS}.{_IMPORT}",
        ALL,
        "mcap-copy",
    ),
    "export": Job(
        "export {data} --format lerobot-v3.0 --include all --out {out}",
        f"{_FORMATS}.lerobot.exporting:export_lerobot",
        FEWER,
        "rosbags-to-x264",
        makes="lerobot",
    ),
    "import-lerobot": Job(
        "import {lerobot} --out {out}", f"{_FORMATS}.{_IMPORT}", FEWER, "av-decode"
    ),
    "train": _model(
        "train {data} --init pretrained --steps 3 --no-judge --out {out}",
        "imagination.outfitting:train_and_outfit",
        ALL,
    ),
    "policy-train": _model(
        "policy train {data} --steps 3 --out {out}", "policies.act.training:train_policy", ALL
    ),
    "policy-serve": _model(
        "policy serve pretrained --port 0", "policies.openpi.server:serve_policy", SMALL
    )._replace(client=wait_until_served),
    "score": _model(
        "score pretrained {data} --no-lpips", "evaluation.score:score", TENTHS
    )._replace(pieces=scored_windows),
    "imagine": _model(
        "imagine pretrained {episode} --out {out}.mp4",
        "imagination.replay:imagine",
        ("small", "1-minute", "720p"),
    ),
    "judge": _model(
        "judge pretrained {data} --steps 3 --out {out}", "imagination.judge.fitting:fit_judge", MANY
    ),
    "surprise": _model(
        "surprise pretrained {data} --out {out}", "imagination.surprise_fitting:fit_surprise", MANY
    ),
    "evaluate": _model(
        "evaluate pretrained pretrained --starts {data} --rollouts 1 --out {out}.html",
        "evaluation.evaluate:evaluate",
        STARTS,
    ),
    "dream": _model(
        "dream pretrained pretrained --starts {data} --tries 1 --keep-rejected --workers 1 "
        "--out {out}",
        "imagination.dreams:dream",
        STARTS,
    ),
}

#: Commands that follow a rig's clock, or that only repeat others, and where their figures are.
ELSEWHERE = {
    "record": "benchmarks/recorder.py, twin.py and teleop.py",
    "compare": "benchmarks/console.py",
    "world-model": "benchmarks/world_model.py",
    "demo": "make demo",
    "improve": "`dream`, `policy train` and `simulate`, in turn",
    "bringup": "nowhere: it starts what `doctor` starts, and runs until Ctrl-C",
    "activate": "nowhere: the gripper sets its pace",
    **dict.fromkeys(
        ("calibrate capture", "calibrate markerless", "calibrate latency", "calibrate check"),
        "benchmarks/calibration.py",
    ),
}
