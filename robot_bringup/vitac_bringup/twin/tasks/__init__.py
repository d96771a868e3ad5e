"""The twin's tasks. Each is one file in this folder with a `Task` subclass that has a name."""

import importlib
import pkgutil

from vitac_bringup.twin.tasks.task import TASKS, Task
from vitac_wm.errors import unknown

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise unknown("twin task", name, TASKS)
    return TASKS[name]
