"""Layouts for RViz and for Foxglove or Lichtblick, with a rig's own topics and frames."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.rig import Rig

RVIZ_FILE, FOXGLOVE_FILE = "vitac.rviz", "vitac.foxglove.json"


def write_layouts(rig: Rig | str | Path, out: str | Path = ".") -> tuple[Path, Path]:
    rig, paths = load_rig(rig), (Path(out, RVIZ_FILE), Path(out, FOXGLOVE_FILE))
    texts = yaml.safe_dump(rviz_layout(rig)), json.dumps(foxglove_layout(rig), indent=2)
    for path, text in zip(paths, texts, strict=True):
        if path.exists() and path.read_bytes() != text.encode():
            raise VitacError(
                f"{path} is there already, and differs; remove it, or give another --out"
            )
    for path, text in zip(paths, texts, strict=True):
        write_whole(path, text.encode())
    return paths


def _poses(rig: Rig) -> dict[str, str]:
    named = {"tool": rig.arm.pose and rig.arm.pose.topic, "target": rig.commands.applied.pose}
    return {name: rig.resolve(topic) for name, topic in named.items() if topic}


def _images(rig: Rig) -> dict[str, dict[str, str]]:
    return {
        "real": {role: rig.resolve(stream.topic) for role, stream in rig.streams.items()},
        "imagined": {role: rig.resolve(topics.imagined_topic(role)) for role in rig.streams},
    }


def rviz_layout(rig: Rig) -> dict[str, Any]:
    def display(kind: str, name: str, topic: str = "", /, **more: Any) -> dict[str, Any]:
        # Best effort hears every publisher, and never makes one wait.
        heard = {"Topic": {"Value": topic, "Reliability Policy": "Best Effort"}} if topic else {}
        return (
            {"Class": f"rviz_default_plugins/{kind}", "Name": name, "Enabled": True} | heard | more
        )

    axes = {"Shape": "Axes", "Axes Length": 0.04, "Axes Radius": 0.003}
    arrows = {"Arrow Length": 0.01, "Color": "183; 156; 255"}
    displays = [
        display("Grid", "Grid", **{"Cell Size": 0.1, "Plane Cell Count": 20}),
        display("TF", "TF", **{"Marker Scale": 0.25, "Show Names": True}),
        *(display("Pose", name, topic, **axes) for name, topic in _poses(rig).items()),
        display("PoseArray", "imagined tool", rig.resolve(topics.IMAGINED_POSES), **arrows),
        *(
            display("Image", f"{row} {role}", topic)
            for row, images in _images(rig).items()
            for role, topic in images.items()
        ),
    ]
    orbit = {
        "Distance": 1.3,
        "Focal Point": {"X": 0.45, "Y": 0, "Z": 0.15},
        "Pitch": 0.5,
        "Yaw": 0.8,
    }
    return {
        "Panels": [{"Class": "rviz_common/Displays", "Name": "Displays"}],
        "Visualization Manager": {
            "Displays": displays,
            "Enabled": True,
            "Global Options": {"Fixed Frame": rig.arm.base_frame},
            "Tools": [{"Class": "rviz_default_plugins/MoveCamera"}],
            "Views": {"Current": {"Class": "rviz_default_plugins/Orbit", **orbit}},
        },
    }


def foxglove_layout(rig: Rig) -> dict[str, Any]:
    """A panel's id is its type, `!`, and any name."""
    rows: list[dict[str, Any]] = [
        {
            f"Image!{row}_{role}": {"imageMode": {"imageTopic": topic}}
            for role, topic in images.items()
        }
        for row, images in _images(rig).items()
    ]
    in_space = *_poses(rig).values(), rig.resolve(topics.IMAGINED_POSES)
    errors = [f"{rig.resolve(topics.error_topic(role))}.data" for role in rig.streams]
    below: dict[str, Any] = {
        "3D!rig": {
            "followTf": rig.arm.base_frame,
            "cameraState": {"distance": 1.5},
            "scene": {"transforms": {"axisScale": 0.1, "labelSize": 0.02}},
            "topics": {topic: {"visible": True, "axisScale": 0.04} for topic in in_space},
        },
        "Plot!errors": {
            "paths": [
                {"value": e, "enabled": True, "timestampMethod": "receiveTime"} for e in errors
            ]
        },
        "DiagnosticSummary!health": {},
    }
    rows = [row for row in (*rows, below) if row]
    return {
        "configById": {name: config for row in rows for name, config in row.items()},
        "globalVariables": {},
        "userNodes": {},
        "playbackConfig": {"speed": 1},
        "layout": _split([_split(list(row), "row") for row in rows], "column"),
    }


def _split(parts: Sequence[Any], direction: str) -> Any:
    """Equal shares, as a tree of pairs."""
    if len(parts) == 1:
        return parts[0]
    rest, share = _split(parts[1:], direction), 100 / len(parts)
    return {"first": parts[0], "second": rest, "direction": direction, "splitPercentage": share}
