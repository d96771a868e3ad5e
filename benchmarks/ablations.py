"""The ablation table, in the twin: every row has the same number of training steps.

    .venv/bin/python benchmarks/ablations.py

Each row and seed is a cell, whose figures go to results/ablations. The command resumes, and
several copies of it share out the cells.
"""

import argparse
import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from study import locked

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.simulate import simulate
from vitac_wm.evaluation.score import score
from vitac_wm.evaluation.table import markdown_table
from vitac_wm.files import write_whole
from vitac_wm.model.config import CONFIG_FILE, HORIZON
from vitac_wm.rig import Rig
from vitac_wm.training.train import train

RESULTS = Path(__file__).with_name("results") / "ablations"
TARGETS, OTHERS = ("cuboid", "charger"), ("u-block", "cucumber")
#: By name: tasks, episodes of each, first seed, and the gels' look.
DATA = {
    "targets": (TARGETS, 40, 2000, "xense"),
    "others": (OTHERS, 40, 2000, "xense"),
    "more-others": (OTHERS, 40, 2040, "xense"),
    "lab": (TARGETS, 20, 3000, "xense"),
    "test": (TARGETS, 12, 810_000, "xense"),
    "gelsight-lab": (TARGETS, 10, 3000, "gelsight"),
    "gelsight-test": (TARGETS, 12, 810_000, "gelsight"),
}
TUNING_SHARE, TUNING_RATE = 1 / 3, 1e-3


class Row(NamedTuple):
    title: str
    pretraining: tuple[str, ...] = ("targets", "others")
    both: dict[str, Any] = {}  # options of both stages
    tuning: dict[str, Any] = {}
    sensor: str = ""


ROWS = {
    "full": Row("full"),
    "no-pretraining": Row("no pretraining", ()),
    "other-tasks": Row("pretraining without the target tasks", ("others", "more-others")),
    "no-cross-view": Row("no cross-view attention", both={"cross_view": False}),
    "no-touch": Row("no touch input", both={"touch_input": False}),
    "no-contact-loss": Row("no contact loss", both={"contact_weight": 0}),
    "heatmap": Row("sensor pose: heatmap with depth", tuning={"sensor_pose": "heatmap-depth"}),
    "mask": Row("sensor pose: mask channel", tuning={"sensor_pose": "mask"}),
    "drawn": Row("sensor pose: drawn", tuning={"sensor_pose": "drawn"}),
    "published": Row(
        "the published recipe", both={"recipe": "published", "memory": False, "contact_weight": 0}
    ),
    "gelsight-transfer": Row("20 GelSight episodes, tuned", sensor="gelsight-"),
    "gelsight-scratch": Row("20 GelSight episodes, from scratch", (), sensor="gelsight-"),
}


def episodes(work: Path, name: str) -> Path:
    tasks, count, seed, look = DATA[name]
    folder, fields = work / "data" / name, load_rig("twin").model_dump()
    for stream in fields["streams"].values():
        if stream["kind"] == "tactile" and look != "xense":
            stream["options"] = {"look": look}
    with locked(folder.with_suffix(".lock")):
        if not (done := folder / "done").exists():
            for task in tasks:
                rig = Rig.model_validate(fields)
                simulate(task, count, folder, seed=seed, rig=rig, failures=1 / 3, workers=1)
            done.touch()
    return folder


def trained(out: Path, data: list[Path], **options: Any) -> Path:
    with locked(out.with_suffix(".lock")):
        if not (out / CONFIG_FILE).exists():
            train(data, out, held_out=0, **options)
    return out


def run_cell(work: Path, name: str, steps: int, seed: int) -> dict[str, Any]:
    """All rows start with the shipped autoencoder, so that the steps go to the transformer."""
    row, models = ROWS[name], work / "models" / f"{steps}-steps-seed-{seed}"
    start: dict[str, Any] = {"preset": "tiny", "autoencoder": "pretrained", "steps": steps}
    if row.pretraining:
        # Rows that differ only in tuning share their first stage.
        first = next(n for n, r in ROWS.items() if r[1:3] == row[1:3])
        tuning_steps, data = (
            round(steps * TUNING_SHARE),
            [episodes(work, n) for n in row.pretraining],
        )
        start["steps"] -= tuning_steps
        init = trained(models / f"{first}-stage-1", data, seed=seed, **start, **row.both)
        start = {"init": init, "steps": tuning_steps, "learning_rate": TUNING_RATE}
    lab, test = (episodes(work, row.sensor + part) for part in ("lab", "test"))
    model = trained(models / name, [lab], seed=seed, **start, **row.both, **row.tuning)
    streams = score(model, test, lpips=False, stride=HORIZON)["streams"]
    shutil.rmtree(model)
    keys = "psnr", "ssim", "contact_iou", "changed_contact_iou"
    return {
        "row": name,
        "steps": steps,
        "seed": seed,
        **{
            predictor: {
                role: {k: round(s[predictor][k], 4) for k in keys if k in s[predictor]}
                for role, s in streams.items()
            }
            for predictor in ("model", "repeat")
        },
    }


def table(cells: list[dict[str, Any]]) -> str:
    gels = "tactile_left", "tactile_right"
    columns = {
        "main dB": (["main"], "psnr", ".1f"),
        "wrist dB": (["wrist"], "psnr", ".1f"),
        "touch dB": (gels, "psnr", ".1f"),
        "contact IoU": (gels, "contact_iou", ".2f"),
        "changed IoU": (gels, "changed_contact_iou", ".2f"),
    }

    def line(title: str, seeds: list[dict[str, Any]]) -> list[str]:
        return [title] + [
            ", ".join(format(np.mean([one[role][key] for role in roles]), form) for one in seeds)
            for roles, key, form in columns.values()
        ]

    lines = []
    for name, row in ROWS.items():
        if own := [cell for cell in cells if cell["row"] == name]:
            if name in ("full", "gelsight-transfer"):
                lines.append(
                    line(
                        f"{row.sensor}repeat".replace("gelsight-", "GelSight: "), [own[0]["repeat"]]
                    )
                )
            lines.append(line(row.title, [cell["model"] for cell in own]))
    return markdown_table(["each seed's figure", *columns], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="1000 take five minutes on a core")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument("--work", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    os.environ["VITAC_CACHE"] = str(given.work / "cache")
    for seed in range(given.seeds):
        for name in given.rows:
            path = given.results / f"{given.steps}-{name}-{seed}.json"
            with locked(given.work / f"{path.stem}.lock", wait=False) as is_ours:
                if is_ours and not path.exists():
                    cell = run_cell(given.work, name, given.steps, seed)
                    write_whole(path, json.dumps(cell).encode() + b"\n")
    paths = sorted(given.results.glob(f"{given.steps}-*.json"))
    print(table([json.loads(path.read_text()) for path in paths]))


if __name__ == "__main__":
    main()
