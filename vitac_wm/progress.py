"""Progress and notes for people, on standard error, so that standard output stays for results."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")
LOG_LINE_EVERY_S = 10.0

# Markup is off because task names and paths are users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    console.print(text)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields `show(share done, note)`: a bar on a terminal, and an occasional line in a log."""
    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=1.0)
    logged = time.monotonic()

    def show(share: float, note: str) -> None:
        nonlocal logged
        bar.update(task, completed=share, description=f"{title} {note}")
        if bar.disable and time.monotonic() - logged > LOG_LINE_EVERY_S:
            logged = time.monotonic()
            say(f"{title} {note} ({share:.0%})")

    with bar:
        yield show


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with progress(title) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done / total, f"{done}/{total}")
