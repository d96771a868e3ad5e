"""Scores as a Markdown table, which reads as well in a terminal as in a report."""

from collections.abc import Sequence
from typing import Any

_COLUMNS = {
    "psnr": ("PSNR dB", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "contact_iou": ("contact IoU", ".2f"),
    "changed_contact_iou": ("changed IoU", ".2f"),
}


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        f"| {' | '.join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))} |"
        for line in lines
    )


def score_table(scores: dict[str, Any]) -> str:
    rows = [
        [role, predictor]
        + [
            "" if s.get(key) is None else format(s[key], form)
            for key, (_, form) in _COLUMNS.items()
        ]
        for role, stream in scores["streams"].items()
        for predictor, s in stream.items()
        if predictor != "kind"
    ]
    return markdown_table(["stream", "predictor", *(title for title, _ in _COLUMNS.values())], rows)
