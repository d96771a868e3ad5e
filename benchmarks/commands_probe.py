"""Runs one cell of commands.py in a process of its own: `REPORT vitac|python FUNCTION WORD...`.

A command calls one public function, so a single run times both the command and its Python call.
"""

import atexit
import importlib
import json
import sys
import time
from pathlib import Path

figures: dict[str, float] = {}


def timed(name: str):
    """Puts a clock on `module:function`, and returns it."""
    module_name, function_name = name.split(":")
    module = importlib.import_module(module_name)
    function = getattr(module, function_name)

    def call(*arguments, **options):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        try:
            return function(*arguments, **options)
        finally:
            figures["call_wall_s"] = time.perf_counter() - wall_s
            figures["call_cpu_s"] = time.process_time() - cpu_s

    setattr(module, function_name, call)
    return call


def write_figures(report: str) -> None:
    # Not `ru_maxrss`, which starts from the parent's.
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    Path(report).write_text(json.dumps(figures | {"peak_mb": int(peak_kb) / 1024}))


if __name__ == "__main__":
    _, report, runner, name, *words = sys.argv
    atexit.register(write_figures, report)
    if runner == "python":
        timed(name)(*words)
    else:
        from vitac_cli.main import app, main

        # As a callback, so that the module is imported no sooner than the command would do it.
        app.callback()(lambda: timed(name))
        sys.argv[1:] = words
        main()
