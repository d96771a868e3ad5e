"""A task's two landmarks, and where the hand is among them.

They are where the hand takes hold in a success, and where it has then brought what it took.
Neither needs a label: successful episodes show both.
"""

import numpy as np

from vitac_wm.geometry import poses

LAYOUT = np.dtype(
    [
        ("is_known", bool),
        ("task", "i8"),
        ("base_T_landmarks", "f8", (2, 4, 4)),  # upright
        ("open_m", "f8"),  # the gripper's width as the episode began
        ("base_T_grasp", "f8", (4, 4)),  # the last command with the gripper open
    ]
)
CLOSED_SHARE = 0.5
# Relations are linear up to about these sizes and logarithmic beyond: jams turn on millimetres.
FINE_M, FINE_RAD = 0.002, 0.04
DOUBT_M, DOUBT_RAD = 0.00015, 0.005
NEARBY_M = 0.065
RELATIONS_SIZE = 32
#: Upright, as the landmarks are, for a tool that points down.
TOOL_T_UPRIGHT = poses.from_rpy((0, 0, 0), (np.pi, 0, 0))


def unknown_layouts(count: int) -> np.ndarray:
    return np.zeros(count, LAYOUT)


def jittered(layouts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With each landmark moved by about as much as the locator errs."""
    moved, shape = layouts.copy(), (len(layouts), 2, 3)
    shifts, turns = (
        rng.normal(0, spread, shape) for spread in ((DOUBT_M, DOUBT_M, 0), (0, 0, DOUBT_RAD))
    )
    moved["base_T_landmarks"] = layouts["base_T_landmarks"] @ poses.from_rotvec(shifts, turns)
    return moved


def is_closed(gripper_m: np.ndarray | float, open_m: np.ndarray | float) -> np.ndarray:
    return np.less(gripper_m, CLOSED_SHARE * np.asarray(open_m))


def grasps(layouts: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """`base_T_grasp` after each of (batch, time) commands."""
    is_open = commands["gripper_m"] >= CLOSED_SHARE * layouts["open_m"][:, None]
    latest = np.maximum.accumulate(is_open * np.arange(1, is_open.shape[1] + 1), axis=1)
    given = np.concatenate([layouts["base_T_grasp"][:, None], commands["base_T_tool"]], axis=1)
    return np.take_along_axis(given, latest[..., None, None], axis=1)


def anchors(layouts: np.ndarray, commands: np.ndarray, hands: np.ndarray) -> np.ndarray:
    """(batch, time, 3, 4, 4): both landmarks, and the first as the hand has carried it.

    `hands` are the states that (batch, time) `commands` led to, or are expected to.
    """
    landmarks = layouts["base_T_landmarks"][:, None].repeat(commands.shape[1], axis=1)
    tool_T_taken = _squared(poses.invert(grasps(layouts, commands)) @ landmarks[:, :, 0])
    holds = is_closed(commands["gripper_m"], layouts["open_m"][:, None])[..., None, None]
    taken = np.where(holds, hands["base_T_tool"] @ tool_T_taken, landmarks[:, :, 0])
    return np.concatenate([landmarks, taken[:, :, None]], axis=2)


def _squared(tool_T_thing: np.ndarray) -> np.ndarray:
    """Fingers that close along y centre a thing, and leave it no turn but about that axis.

    One taken far askew stays partly so, which the networks learn from how it was taken.
    """
    pitch = np.arctan2(tool_T_thing[..., 2, 0], tool_T_thing[..., 0, 0])
    held = np.zeros_like(tool_T_thing) + TOOL_T_UPRIGHT
    held[..., 0, 0], held[..., 2, 2] = np.cos(pitch), -np.cos(pitch)
    held[..., 2, 0] = held[..., 0, 2] = np.sin(pitch)
    held[..., ::2, 3] = tool_T_thing[..., ::2, 3]
    return held


def small_turns(moves: np.ndarray) -> np.ndarray:
    """Nearly their rotation vectors, and much quicker."""
    return (moves[..., [2, 0, 1], [1, 2, 0]] - moves[..., [1, 2, 0], [2, 0, 1]]) / 2


def relations(
    layouts: np.ndarray, commands: np.ndarray, hands: np.ndarray, nearby_only: bool = False
) -> np.ndarray:
    """(batch, time, RELATIONS_SIZE). With `nearby_only`, a landmark fades as the hand leaves it."""
    source, goal, taken = np.moveaxis(anchors(layouts, commands, hands), 2, 0)
    hand, grasp = (at @ TOOL_T_UPRIGHT for at in (hands["base_T_tool"], grasps(layouts, commands)))
    pairs = (source, hand), (goal, hand), (goal, taken), (hand, taken), (source, grasp)
    between = np.stack([poses.invert(a) @ b for a, b in pairs], axis=2)
    shifts, turns = between[..., :3, 3], between[..., [2, 0, 1], [1, 2, 0]]
    fine = np.arcsinh(np.concatenate([shifts / FINE_M, turns / FINE_RAD], axis=-1))
    if nearby_only:
        fine /= 1 + np.square(shifts[..., :2] / NEARBY_M).sum(-1, keepdims=True) ** 3
    open_m = layouts["open_m"][:, None]
    fingers = (
        6 * hands["gripper_m"] / open_m - 3,
        2.0 * is_closed(commands["gripper_m"], open_m) - 1,
    )
    return np.dstack([fine.reshape(*commands.shape, -1) / 2, *fingers])
