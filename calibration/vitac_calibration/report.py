"""What a solver hands back: the result, what it left out, and pictures to check it by."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vitac_bringup.assets import write_picture
from vitac_calibration.masks import grown
from vitac_calibration.samples import PARENT_OF, Samples
from vitac_wm.files import write_whole
from vitac_wm.geometry.images import Size
from vitac_wm.rig.results import Landmarks, Result
from vitac_wm.rig.schema import Intrinsics, Provenance, Transform

RESULT_FILE, OVERLAYS = "result.json", "overlays"
GREEN, RED, WHITE = (0, 220, 0), (255, 0, 0), (255, 255, 255)


@dataclass
class Report:
    result: Result
    outliers: list[int] = field(default_factory=list)  # samples count from 0
    unused: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    parent_frame: str | None = None  # the rig's name for it
    path: Path | None = None

    def saved(self, folder: Path) -> "Report":
        self.path = folder / RESULT_FILE
        write_whole(self.path, self.result.model_dump_json(exclude_none=True).encode())
        return self

    def as_json(self) -> dict[str, Any]:
        result = self.result
        values = result.model_dump(mode="json", include={"stream", "intrinsics", "latency_s"})
        if result.parent_T_camera:
            values["parent_frame"] = self.parent_frame or result.parent
            values |= result.parent_T_camera.model_dump()
        left_out = {"outliers": self.outliers, "unused": self.unused, "notes": self.notes}
        return values | result.provenance.quality | left_out | {"path": str(self.path)}

    def __str__(self) -> str:
        result, source = self.result, self.result.provenance
        lines = [
            f"{result.stream or 'camera'}, by {source.method}, {source.date:%Y-%m-%d %H:%M %Z}"
        ]
        if pose := result.parent_T_camera:
            lines.append(f"in {self.parent_frame or result.parent}")
            lines += [f"{name}: {' '.join(f'{v:.5f}' for v in values)}" for name, values in pose]
        if result.latency_s is not None:
            lines.append(f"latency: {result.latency_s * 1000:.1f} ms")
        for key, value in source.quality.items():
            name, _, unit = key.rpartition("_")
            lines.append(f"{(name or unit).replace('_', ' ')}: {value:.3g} {unit * bool(name)}")
        lines += [f"sample {number} left out: outlier" for number in self.outliers]
        lines += [f"sample {number} left out: {why}" for number, why in self.unused.items()]
        saved = [f"saved as {self.path}"] if self.path else []
        return "\n  ".join(line.strip() for line in lines + self.notes + saved)


def provenance(method: Any, quality: dict[str, float]) -> Provenance:
    return Provenance(method=method, date=datetime.now(timezone.utc), quality=quality)


def pose_result(
    samples: Samples,
    method: str,
    parent_T_camera: np.ndarray,
    quality: dict[str, float],
    lens: Intrinsics | None,
    size: Size | None,
    landmarks: Landmarks | None,
) -> Result:
    return Result(
        stream=samples.camera,
        provenance=provenance(method, quality),
        parent=PARENT_OF[samples.mount],
        parent_T_camera=Transform.of(parent_T_camera),
        flange_T_tool=samples.flange_T_tool,
        size=size,
        intrinsics=lens,
        landmarks=landmarks,
    )


def uncertainty(covariance: np.ndarray) -> dict[str, float]:
    """The distance and the angle by which to expect the pose to be off (RMS)."""
    shift, turn = np.sqrt(np.diag(covariance)[:6].reshape(2, 3).sum(1))
    return {"uncertainty_mm": shift * 1000, "uncertainty_deg": np.degrees(turn)}


def write_overlay(
    out: Path, number: int, rgb: np.ndarray, found: np.ndarray, expected: np.ndarray, good: bool
) -> None:
    """Green is what the picture shows, and red where the calibration expects it."""
    if found.dtype == bool:  # outlines, and not corners
        rgb[grown(found, 1)], rgb[expected] = GREEN, RED
    else:
        for points, colour, radius, line in ((found, GREEN, 6, 1), (expected, RED, 2, cv2.FILLED)):
            for x, y in (np.clip(points, -1e4, 1e5) * 16).round().astype(int).tolist():
                cv2.circle(rgb, (x, y), radius * 16, colour, line, cv2.LINE_AA, shift=4)
    caption = f"{number}{'' if good else ' OUTLIER'}  green: seen  red: expected"
    cv2.rectangle(rgb, (0, 0), (11 * len(caption), 28), (0, 0, 0) if good else RED, cv2.FILLED)
    cv2.putText(rgb, caption, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, WHITE, 1, cv2.LINE_AA)
    write_picture(out / OVERLAYS / f"{number:03}.jpg", rgb)
