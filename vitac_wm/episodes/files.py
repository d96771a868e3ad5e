"""Lists a data set's files."""

from pathlib import Path


def visible_files(place: Path, pattern: str) -> list[Path]:
    """A file itself, or those at any depth in a folder, less the trash and all else hidden."""
    if place.is_file():
        return [place]
    return [
        path
        for path in sorted(place.rglob(pattern))
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(place).parts)
    ]
