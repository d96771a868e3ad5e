"""Drafts a rig file from the names and first messages of a bag's topics."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import MAX_STAMP_LEAD_NS
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.formats.bags.importing import find_bags
from vitac_wm.episodes.formats.bags.reading import END_OF_TIME_NS, Bag, open_bag
from vitac_wm.episodes.formats.conventions import TOUCH_WORDS
from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.geometry import kinematics, poses
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS, TOPIC_PATTERN, Transform

Keys = dict[str, Any]

COMMAND_WORDS = re.compile(
    r"command|cmd|target|desired|goal|equilibrium|setpoint|reference|applied|request"
)
# Any other pose may be an object's.
TOOL_WORDS = re.compile(r"current_pose|cartesian|effector|(^|[_/])(ee|eef|tcp|tool)($|[_/])")
FRANKA_JOINT = re.compile(r"(panda|fr3|fer)\w*(?<!finger)_joint[1-7]$")
FRANKA_FINGER = re.compile(r"(panda|fr3|fer)\w*_finger_joint[12]$")
ROBOTIQ_JOINT = re.compile(r"robotiq_85_left_knuckle_joint$")
OTHER_FINGER = re.compile(r"finger|gripper|knuckle")
FRANKA_HAND = {"translation": [0, 0, 0.1034], "quaternion": [0, 0, -0.3826834, 0.9238795]}
# Arm and gripper may take turns on one topic, at very different rates.
JOINT_MESSAGES = 200
MAX_DELAY_S = 1.0
MAX_TOOL_M = 0.5  # from the flange

COMMENTS = {
    "rate_hz": "Steps a second.",
    "step_delay_s": "How long a step waits for its messages.",
    "arm": "A Franka's `joints`, any arm's tool `pose`, or both. `flange_T_tool` is that tool.",
    "gripper": "The joints' positions add up to `closed_at` when shut, and `open_at` when open.",
    "commands": "The controller's absolute targets. Without them, measured motion stands in.",
    "streams": "By role. A role that begins with `tactile` is touch.",
}
TASKS = """
# The time limit is that of an imagined trial, 60 s by default. Set it before you import.
# tasks:
#   peg: {instruction: insert the peg, time_limit_s: 20}
"""


def draft_rig(path: str | Path, bags: str | Path) -> Path:
    """Writes a rig file for a bag, or for a folder's first. It guesses from names: check it."""
    path = Path(path)
    if path.exists() or path.is_symlink():
        raise VitacError(f"{path} exists already; give another name, or remove it")
    if not (found := find_bags(Path(bags))):
        raise VitacError(f"no ROS 2 bag (.mcap, .db3) at {bags}")
    with open_bag(found[0]) as bag:
        draft = _Draft(bag)
        sections = draft.sections()
    for part, wanted in (("arm", "a Franka's joints or a tool's pose"), ("streams", "images")):
        if not sections[part]:
            say(f"found no topic with {wanted}; fill in `{part}`")
    text = "# Guessed from a bag's topics, so check each. docs/rig.md explains every key.\n"
    for key, value in sections.items():
        text += f"\n# {COMMENTS[key]}\n" + (_as_yaml({key: value}) if value else f"{key}:\n")
    text += TASKS
    if unused := [topic for topic in draft.types if topic not in draft.used]:
        listed = _as_yaml({"Left out": {topic: draft.types[topic] for topic in unused}})
        text += "\n" + "".join(f"# {line}\n" for line in listed.splitlines())
    write_whole(path, text.encode())
    return path


class _ListsInLine(yaml.SafeDumper):
    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, True)


def _as_yaml(keys: Keys) -> str:
    return yaml.dump(keys, Dumper=_ListsInLine, sort_keys=False, width=120)


class _Draft:
    def __init__(self, bag: Bag) -> None:
        names = filter(re.compile(TOPIC_PATTERN).fullmatch, sorted(bag.traffic))
        self.bag, self.types = bag, {name: bag.topics[name].type for name in names}
        self.used: set[str] = set()
        self.delay_s = Rig().step_delay_s
        self.joints = {topic: self._joint_names(topic) for topic in self._of(codec.JOINT_STATE)}

    def sections(self) -> Keys:
        pictures = list(filter(self._is_picture, self._of(*codec.TYPES["image"])))
        pictures = [t for t in pictures if t.rpartition("/compressed")[0] not in pictures]
        rates_hz = [self.bag.traffic[t].summary().rate_hz or math.inf for t in pictures]
        self.rate_hz = max(1, round(min(Rig().rate_hz, max(rates_hz, default=math.inf))))
        arm, gripper, streams = self._arm(), self._gripper(), dict(self._streams(pictures))
        if FRANKA_FINGER.search(gripper.get("joint_names", [""])[0]) and "joints" in arm:
            arm.setdefault("flange_T_tool", FRANKA_HAND)
        commands = self._commands(arm.get("joint_names"), gripper.get("joint_names"))
        values = self.rate_hz, self.delay_s, arm, gripper, commands, streams
        return dict(zip(COMMENTS, values, strict=True))

    def _of(self, *types: str) -> list[str]:
        return [topic for topic, name in self.types.items() if name in types]

    def _first(self, topic: str, most: int, from_ns: int = 0) -> Iterator[Message]:
        messages = self.bag.messages({topic}, from_ns, END_OF_TIME_NS)
        return islice((message for message in messages if message.topic == topic), most)

    def _joint_names(self, topic: str) -> list[str]:
        names: set[str] = set()
        for message in self._first(topic, JOINT_MESSAGES):
            with suppress(codec.BadMessage):
                state = codec.deserialise(message)
                names.update(state.name[: len(state.position)])
        return sorted(names)

    def _is_picture(self, topic: str) -> bool:
        try:
            return "depth" not in topic.lower() and any(
                codec.decode_image(message).size for message in self._first(topic, 1)
            )
        except VitacError:
            return False

    def _measured(self, topic: str, **more: Any) -> str | Keys:
        """The topic's name, with whatever its timing calls for."""
        self.used.add(topic)
        seen = self.bag.traffic[topic].summary()
        if seen.rate_hz and seen.rate_hz < 0.9 * self.rate_hz:
            more["rate_hz"] = float(f"{seen.rate_hz:.2g}")
        if seen.skew_s and not -MAX_STAMP_LEAD_NS / SECOND_NS < seen.skew_s < MAX_DELAY_S:
            more["clock"] = "receive"
        elif seen.skew_s:
            self.delay_s = max(self.delay_s, round(seen.skew_s + 1 / self.rate_hz, 2))
        return {"topic": topic, **more} if more else topic

    def _states_with(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, list[str]]]:
        for topic, names in self.joints.items():
            if (found := list(filter(pattern.search, names))) and not _is_command(topic):
                yield topic, found

    def _arm(self) -> Keys:
        sevens = (pair for pair in self._states_with(FRANKA_JOINT) if len(pair[1]) == 7)
        joints, names = next(sevens, ("", []))
        arm: Keys = {"joints": self._measured(joints), "joint_names": names} if joints else {}
        for topic in self._named(codec.POSE, TOOL_WORDS):
            tool = self._tool(topic, joints, names) if joints else {}
            if tool is not None:
                arm |= {"pose": self._measured(topic), **tool}
                break
        if wrench := next(self._named(codec.WRENCH, re.compile("base")), ""):
            arm["wrench"] = self._measured(wrench)
        return arm

    def _named(self, type_name: str, words: re.Pattern[str]) -> Iterator[str]:
        return (t for t in self._of(type_name) if words.search(t.lower()) and not _is_command(t))

    def _tool(self, pose: str, joints: str, names: list[str]) -> Keys | None:
        """Where the joints put that pose on the flange. None if it is not this arm's tool."""
        both_ns = max(min(self.bag.traffic[topic].received_ns) for topic in (pose, joints))
        with suppress(codec.BadMessage, StopIteration):
            rows = (
                codec.decode_joints(m, names) for m in self._first(joints, JOINT_MESSAGES, both_ns)
            )
            base_T_flange = kinematics.forward(next(row for row in rows if np.isfinite(row).all()))
            tool = poses.invert(base_T_flange) @ codec.decode_pose(
                next(self._first(pose, 1, both_ns))
            )
            if np.linalg.norm(tool[:3, 3]) < MAX_TOOL_M:
                rounded = {
                    key: (np.round(value, 4) + 0).tolist() for key, value in Transform.of(tool)
                }
                return {"flange_T_tool": rounded}
        return None

    def _gripper(self) -> Keys:
        for pattern, most, travel in (
            (FRANKA_FINGER, 2, {"max_width_m": 0.08}),
            (ROBOTIQ_JOINT, 1, {"max_width_m": 0.085, "closed_at": 0.7929, "open_at": 0}),
            (OTHER_FINGER, 1, {}),
        ):
            for topic, names in self._states_with(pattern):
                if pattern is FRANKA_FINGER:
                    travel["open_at"] = 0.04 * len(names[:most])
                return {"state": self._measured(topic), "joint_names": names[:most], **travel}
        return {}

    def _commands(self, joints: list[str] | None, fingers: list[str] | None) -> Keys:
        def naming(wanted: list[str] | None) -> list[str]:
            return [t for t, names in self.joints.items() if wanted and {*wanted} <= {*names}]

        topics = {
            "pose": self._of(codec.POSE),
            "joints": naming(joints),
            "gripper": naming(fingers),
        }
        chosen = {key: next(filter(_is_command, of), "") for key, of in topics.items()}
        if chosen["pose"]:  # a Cartesian controller's desired joints are no targets
            chosen["joints"] = ""
        applied = {key: topic for key, topic in chosen.items() if topic}
        self.used.update(applied.values())
        return applied and {"applied": applied}

    def _streams(self, topics: list[str]) -> Iterator[tuple[str, str | Keys]]:
        cameras = chain(["main"], (f"camera_{n}" for n in count(2)))
        on_hand = chain(["wrist"], (f"wrist_{n}" for n in count(2)))
        gels = chain(["tactile_left", "tactile_right"], (f"tactile_{n}" for n in count(3)))
        for topic in topics:
            if TOUCH_WORDS.search(topic.lower()):
                yield next(gels), self._measured(topic)
            elif re.search("wrist|hand", topic.lower()):
                yield next(on_hand), self._measured(topic, parent="tool")
            else:
                yield next(cameras), self._measured(topic)


def _is_command(topic: str) -> bool:
    return bool(COMMAND_WORDS.search(topic.lower()))
