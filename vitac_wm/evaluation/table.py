"""Scores as a Markdown table, which reads as well in a terminal as in a report."""

from collections.abc import Sequence
from typing import Any

_COLUMNS = {
    "psnr": ("PSNR dB", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "contact_iou": ("contact IoU", ".2f"),
    "changed_contact_iou": ("changed IoU", ".2f"),
}
_HORIZONS = 1, 4, 8, 12


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        f"| {' | '.join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))} |"
        for line in lines
    )


def _cells(scores: dict[str, Any], keys: Sequence[str]) -> list[str]:
    """With its interval, where it has one."""
    cells = []
    for key in keys:
        form, ends = _COLUMNS[key][1], scores.get("intervals", {}).get(key)
        text = "" if scores.get(key) is None else format(scores[key], form)
        cells.append(f"{text} ({ends[0]:{form}} to {ends[1]:{form}})" if ends else text)
    return cells


def _table(labels: Sequence[str], rows: Sequence[tuple[list[str], dict[str, Any]]]) -> str:
    keys = [key for key in _COLUMNS if any(scores.get(key) is not None for _, scores in rows)]
    header = [*labels, *(_COLUMNS[key][0] for key in keys)]
    return markdown_table(header, [[*names, *_cells(scores, keys)] for names, scores in rows])


def _predictors(stream: dict[str, Any]) -> dict[str, Any]:
    return {name: scores for name, scores in stream.items() if name != "kind"}


def score_table(scores: dict[str, Any]) -> str:
    """The model's own scores have their 95% intervals over episodes."""
    rows = [
        ([role, name], one if name == "model" else one | {"intervals": {}})
        for role, stream in scores["streams"].items()
        for name, one in _predictors(stream).items()
    ]
    return _table(["stream", "predictor"], rows)


def horizon_table(scores: dict[str, Any]) -> str:
    rows = [
        [role, name, *(f"{stream[name]['by_horizon']['psnr'][n - 1]:.1f}" for n in _HORIZONS)]
        for role, stream in scores["streams"].items()
        for name in ("model", "repeat")
    ]
    return markdown_table(["stream", "PSNR dB", *(f"frame {n}" for n in _HORIZONS)], rows)


def episode_table(scores: dict[str, Any]) -> str:
    names = "model", "repeat", "blurred"
    rows = [
        [episode["path"], role, *(f"{by[n]['psnr']:.1f} dB, {by[n]['ssim']:.3f}" for n in names)]
        for episode in scores["by_episode"]
        for role, by in episode["streams"].items()
    ]
    return markdown_table(["episode", "stream", *(f"{name}: PSNR, SSIM" for name in names)], rows)


def whole_episode_table(scores: dict[str, Any]) -> str:
    rows = [
        (
            [role, str(number), f"{quarter['repeat']['psnr']:.1f}", f"{quarter['sharpness']:.2f}"],
            quarter["model"],
        )
        for role, quarters in scores["whole_episodes"].items()
        for number, quarter in enumerate(quarters, 1)
        if quarter["model"]["psnr"] is not None
    ]
    return _table(["stream", "quarter", "first frame dB", "sharpness"], rows)


def describe_scores(scores: dict[str, Any], each: bool = False) -> str:
    parts = [score_table(scores), horizon_table(scores)]
    parts += [whole_episode_table(scores)] if "whole_episodes" in scores else []
    parts += [episode_table(scores)] if each else []
    parts += [f"No LPIPS: {scores['lpips_note']}"] if scores["lpips_note"] else []
    counts = f"{scores['windows']} windows of {scores['episodes']} episodes"
    return "\n\n".join([*parts, f"{counts}; imagines {scores['imagined_fps']:.0f} frames a second"])
