"""The board as a PDF of plain rectangles, so that it prints sharp and at true scale."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vitac_calibration.board import Board
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import write_whole

PAPERS_MM = {"a4": (297.0, 210.0), "letter": (279.4, 215.9), "a3": (420.0, 297.0)}
MARGIN_MM, CAPTION_MM = 10, 14
POINTS_PER_MM = 72 / 25.4


def write_sheet(board: Board, path: str | Path, paper: str = "a4") -> None:
    if paper.lower() not in PAPERS_MM:
        raise unknown("paper", paper, PAPERS_MM)
    size = np.array(board.squares) * board.square_m * 1000
    page = np.array(PAPERS_MM[paper.lower()][:: 1 if size[0] >= size[1] else -1])
    if (size > page - 2 * MARGIN_MM - (0, CAPTION_MM)).any():
        raise VitacError(
            f"a board of {size[0]:g} × {size[1]:g} mm does not fit on {paper}; "
            f"give smaller squares, or one of {', '.join(PAPERS_MM)}"
        )
    left, top = (page[0] - size[0]) / 2, (page[1] + size[1] + CAPTION_MM) / 2
    boxes = [(left + x, top - y - side, side, side) for x, y, side in _black_squares(board)]
    ruler: list[tuple[float, ...]] = [(MARGIN_MM, MARGIN_MM, 100, 0.3)]
    ruler += [(MARGIN_MM + mm - 0.1, MARGIN_MM, 0.2, 2) for mm in range(0, 101, 10)]
    caption = (
        f"ChArUco {board.squares[0]}x{board.squares[1]}, squares {board.square_m * 1000:g} mm, "
        f"markers {board.marker_m * 1000:g} mm, {board.dictionary}. "
        "Print at actual size: the ruler is 100 mm long."
    )
    drawing = [
        f"{POINTS_PER_MM:.6f} 0 0 {POINTS_PER_MM:.6f} 0 0 cm",
        *("{:.4f} {:.4f} {:.4f} {:.4f} re".format(*box) for box in boxes + ruler),
        f"f BT /F 3 Tf {MARGIN_MM} {MARGIN_MM + 4} Td ({caption}) Tj ET",
    ]
    write_whole(Path(path), _pdf("\n".join(drawing), page * POINTS_PER_MM))


def _black_squares(board: Board) -> Iterator[tuple[float, float, float]]:
    """Left, top and side in millimetres."""
    square, pattern = board.square_m * 1000, board.pattern()
    for column, row in np.ndindex(board.squares):
        if (column + row) % 2 == 0:
            yield column * square, row * square, square
    cells = board.markers.markerSize + 2
    cell = board.marker_m * 1000 / cells
    for number, corners in zip(pattern.getIds().ravel(), pattern.getObjPoints(), strict=True):
        x, y = corners[0][:2] * 1000
        for row, column in np.argwhere(board.markers.generateImageMarker(int(number), cells) == 0):
            yield x + column * cell, y + row * cell, cell


def _pdf(drawing: str, page: np.ndarray) -> bytes:
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /ViewerPreferences << /PrintScaling /None >> >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {page[0]:.3f} {page[1]:.3f}] "
        "/Contents 4 0 R /Resources << /Font << /F 5 0 R >> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    text, table = "%PDF-1.6\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(text)}\n"
    return f"{text}{table}{trailer}%%EOF\n".encode()
