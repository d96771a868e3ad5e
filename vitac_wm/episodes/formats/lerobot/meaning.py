"""What another lab's features mean. A value is used only where its name, or the rig, says so."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vitac_wm.episodes.formats.conventions import TOUCH_WORDS, outside_travel
from vitac_wm.episodes.formats.lerobot import layout
from vitac_wm.episodes.formats.lerobot.reading import Feature
from vitac_wm.episodes.policy_io import STATE_AND_ACTION_NAMES, ActionSpace
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import STATE_NAMES, StreamKind, Topic

# Joint targets stay near the measured angles. Steps, velocities and torques do not.
MAX_TARGET_LEAD_RAD = 0.3
MAX_JOINT_RAD = 2 * np.pi


class Picture(NamedTuple):
    key: str
    kind: StreamKind


def _as_topic(key: str) -> str:
    """A rig names a feature as a topic: `observation.images.top` is `observation/images/top`."""
    return re.sub(r"[^\w/]", "_", key.replace(".", "/"))


def _feature_on(topic: str | Topic | None, keys: Sequence[str]) -> str | None:
    name = topic.topic if isinstance(topic, Topic) else topic or ""
    return next((key for key in keys if _as_topic(key) == name.lstrip("/")), None)


def picture_roles(keys: Sequence[str], rig: Rig) -> dict[str, Picture]:
    """By role: the rig's where it names the feature, and else the feature's own name."""
    named = {key: role for role, s in rig.streams.items() if (key := _feature_on(s, keys))}
    for stream in rig.streams.values():
        if stream.topic.lstrip("/").startswith("observation/") and not _feature_on(stream, keys):
            raise unknown("image feature", stream.topic, map(_as_topic, keys))
    pictures: dict[str, Picture] = {}
    for key in keys:
        role = named.get(key) or _role_from(key)
        if role in pictures:
            raise VitacError(
                f"{pictures[role].key} and {key} would both be {role!r}; name them in a rig"
            )
        guess: StreamKind = "tactile" if TOUCH_WORDS.search(role) else "camera"
        pictures[role] = Picture(key, rig.streams[role].kind if role in rig.streams else guess)
    return pictures


def _role_from(key: str) -> str:
    name = re.sub(r"^observation\.(images?\.)?", "", key).lower()
    role = re.sub(r"[^a-z0-9]+", "_", name).strip("_")
    is_taken = role.removeprefix("requested_").removeprefix("applied_") in STATE_NAMES
    return role if role[:1].isalpha() and not is_taken else f"camera_{role}"


class Place(NamedTuple):
    """Some of a feature's values."""

    key: str
    positions: list[int]

    def take(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.key not in columns or columns[self.key].shape[1] <= max(self.positions):
            raise VitacError(f"the data lack values of {self.key} that {layout.INFO} lists")
        return columns[self.key][:, self.positions]


class Vectors:
    """Finds states and actions by ViTac's own names, or by the rig's joint names."""

    def __init__(self, features: Mapping[str, Feature], rig: Rig) -> None:
        self._features, self._rig = features, rig
        arm, gripper, commands = rig.arm, rig.gripper, rig.commands
        self._space, self._gripper, self._gripper_target = ActionSpace("joints", rig), None, None
        for name, (state_names, action_names) in STATE_AND_ACTION_NAMES.items():
            self._state = self._find(state_names, layout.STATE)
            self._action = self._find(action_names, layout.ACTION)
            if self._state:
                self._space, self._is_own = ActionSpace(name, rig), True
                return
        self._is_own = False
        self._state = self._find(arm.joint_names, layout.STATE, arm.joints)
        if self._state:
            targets = commands.applied, commands.requested
            self._gripper = self._find(gripper.joint_names, layout.STATE, gripper.state)
            self._action = self._find(arm.joint_names, layout.ACTION, *(t.joints for t in targets))
            self._gripper_target = self._find(
                gripper.joint_names, layout.ACTION, *(t.gripper for t in targets)
            )
            # A target for the arm alone would read as a gripper that was told to stay still.
            if self._gripper and not self._gripper_target:
                self._action = None

    def _find(self, names: Sequence[str], usual: str, *topics: str | Topic | None) -> Place | None:
        named = next(filter(None, (_feature_on(t, list(self._features)) for t in topics)), None)
        key = named or usual
        present = self._features[key].element_names if key in self._features else []
        missing = [name for name in names if name not in present]
        if missing and named:
            raise unknown(f"name in {key}:", missing[0], present)
        return None if missing else Place(key, [present.index(name) for name in names])

    @property
    def has_gripper(self) -> bool:
        return self._is_own or self._gripper is not None

    def notes(self) -> list[str]:
        """What is left behind for want of a known meaning."""
        if not self._state:
            return [
                "importing no robot state or actions: no values are named as the rig's joints "
                f"({self._rig.arm.joint_names[0]}, ...); to get them, import into a new folder "
                "with a --rig that has the set's own names"
            ]
        unknowns = {
            "gripper width": not self.has_gripper,
            "actions, so measured motion stands in": not self._action,
        }
        return [
            f"importing no {what}: no values have the rig's names for that"
            for what, is_unknown in unknowns.items()
            if is_unknown
        ]

    def read(
        self, columns: Mapping[str, np.ndarray]
    ) -> list[tuple[RobotState | None, Action | None]]:
        """Each row's state and action. One with a value that is not finite is a gap."""
        if not self._state:
            return [(None, None)] * len(columns["timestamp"])
        states = self._state.take(columns)
        actions = self._action.take(columns) if self._action else np.full_like(states, np.nan)
        if not self._is_own:
            self._check_joints(states, actions)
            states = np.column_stack([states, self._widths_m(self._gripper, columns)])
            target = self._gripper_target if self._gripper and self._action else None
            actions = np.column_stack([actions, self._widths_m(target, columns)])
        pairs = []
        for state_vector, action_vector in zip(states, actions, strict=True):
            state = self._space.state(state_vector) if np.isfinite(state_vector).all() else None
            known = state and np.isfinite(action_vector).all()
            pairs.append(
                (state, self._space.action(action_vector, state) if state and known else None)
            )
        return pairs

    def _check_joints(self, states: np.ndarray, actions: np.ndarray) -> None:
        assert self._state
        if (abs(states) > MAX_JOINT_RAD).any():
            raise VitacError(f"the joints in {self._state.key} are not in radians; convert them")
        leads = abs(actions - states).max(axis=1)
        if self._action and (leads > MAX_TARGET_LEAD_RAD).mean() > 0.5:
            raise VitacError(
                f"{self._action.key} lies far from the measured joints, so it holds no target "
                "angles; in a rig, name a feature that does, or the measured one, as the command"
            )

    def _widths_m(self, place: Place | None, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        if not place:
            return np.zeros(len(columns["timestamp"]))
        gripper = self._rig.gripper
        widths_m = (place.take(columns).sum(axis=1) - gripper.closed_at) / gripper.travel_per_m
        if outside_travel(widths_m, gripper).any():
            raise VitacError(
                f"the gripper's values in {place.key} lie outside its travel; "
                "set gripper.closed_at and gripper.open_at in a rig"
            )
        return widths_m
