"""Runs jobs on several processes, each with one thread, and yields the results in order."""

import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

import cv2
import loky

from vitac_wm.errors import VitacError

J = TypeVar("J")
R = TypeVar("R")
JOBS_AHEAD = 3


@contextmanager
def running(work: Callable[[J], R], jobs: Sequence[J], workers: int) -> Iterator[Iterator[R]]:
    """Each worker gets its own copy of `work`, once."""
    if min(workers, len(jobs)) <= 1:
        with _one_torch_thread():
            yield map(work, jobs)
        return
    # loky, since an OpenGL context does not survive a fork, and `spawn` runs the user's script
    # again. A worker whose parent was killed ends after the time-out.
    pool = loky.ProcessPoolExecutor(
        min(workers, len(jobs)),
        timeout=10,
        initializer=_start_worker,
        initargs=[work],
        env={"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
    )
    waiting: deque[Future[R]] = deque()

    def results() -> Iterator[R]:
        for job in jobs:
            waiting.append(pool.submit(_do, job))
            if len(waiting) > JOBS_AHEAD * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    try:
        yield results()
    except loky.BrokenProcessPool:
        raise VitacError("a worker was killed; run the command again to resume") from None
    finally:
        for future in waiting:
            future.cancel()
        pool.shutdown()


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """As in a worker, since the number of threads changes how a network's sums are rounded."""
    if not (torch := sys.modules.get("torch")):
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


_work: Callable[[Any], Any]


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    # On Ctrl-C the parent lets each worker finish its episode.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(0)
    _work = work


def _do(job: Any) -> Any:
    return _work(job)
