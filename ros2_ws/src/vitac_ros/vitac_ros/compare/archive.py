"""Saves each trial's free rollouts and keeps the table, on a thread that nothing live waits for."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from vitac_ros.compare.table import Matcher, Table
from vitac_ros.compare.trial import LiveTrial
from vitac_wm.episodes import PolicyInfo
from vitac_wm.episodes.writer import OPEN_SUFFIX
from vitac_wm.errors import VitacError
from vitac_wm.progress import say

LOOK_EVERY_S = 0.5
# A large folder's labels are followed more slowly, at this share of a core.
LOOKING_SHARE, LONGEST_REST_S = 0.02, 10.0
# On the way out, for the recorder to finish the real episode.
LAST_WAIT_S = 3.0


class Archive:
    def __init__(self, folder: Path, task: str) -> None:
        self._matcher, self._task, self.table = Matcher(folder), task, Table()
        self._worker = ThreadPoolExecutor(1, "saving")
        self._work: Future[None] = self._worker.submit(lambda: None)
        self._looked_s = self._table_due_s = 0.0
        self.unsaved: list[LiveTrial] = []  # those with a verdict

    def update(self, model: str, policy: PolicyInfo) -> None:
        if self._work.done() and time.monotonic() - self._looked_s > LOOK_EVERY_S:
            self._work.result()
            self._looked_s = time.monotonic()
            self._work = self._worker.submit(self._look, model, policy)

    def _look(self, model: str, policy: PolicyInfo) -> None:
        settled = [trial for trial in list(self.unsaved) if _settle(trial)]
        if settled or time.monotonic() > self._table_due_s:
            began_s = time.thread_time()
            with suppress(VitacError, OSError):  # a label file that someone is editing or deleting
                self.table = self._matcher.table(self._matcher.trials(self._task, policy), model)
            rest_s = min(LONGEST_REST_S, (time.thread_time() - began_s) / LOOKING_SHARE)
            self._table_due_s = time.monotonic() + rest_s
        for trial in settled:
            self.unsaved.remove(trial)

    def close(self) -> None:
        self._worker.shutdown()
        gives_up_s = time.monotonic() + LAST_WAIT_S
        for trial in self.unsaved:
            while not _settle(trial) and time.monotonic() < gives_up_s:
                time.sleep(0.05)


def _settle(trial: LiveTrial) -> bool:
    """Whether it is done with: saved, discarded, deleted, or run with no episode open."""
    if not trial.path:
        return not trial.status.running
    # In this order, since the open file may be given its name in between.
    is_open = any(trial.path.parent.glob(f"{trial.path.name}*{OPEN_SUFFIX}"))
    if not trial.path.exists():
        return not (is_open or trial.status.running)
    try:
        trial.save()
    except (VitacError, OSError, LookupError, ValueError) as error:
        say(f"warning: the imagined runs of {trial.path.name} were not saved: {error}")
    return True
