"""Times every `vitac` command and its Python call, on small and large inputs, beside a peer.

    scripts/isolated.sh .venv/bin/python benchmarks/commands.py [JOB...] [--inputs NAME...]

A cell is one job on one input, in a new process with one thread and an empty cache. Its figures
are saved, and it is not run again without --again. The inputs take up to 8 GB under --work.

"Call" is the CPU time of the public function, without start-up. "Growth" is that over the small
input's, beside the growth of the input itself, in pixels.
"""

import argparse
import compileall
import json
import os
import re
import resource
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from commands_inputs import SHAPES, Inputs, growth
from commands_table import ELSEWHERE, JOBS, PEERS, Job
from typer.main import get_command

from vitac_cli.main import app
from vitac_wm.files import write_whole

PACKAGES = "vitac_cli", "vitac_wm", "vitac_bringup", "vitac_calibration", "vitac_ros"
PROBE = Path(__file__).with_name("commands_probe.py")
# How much two runs of a cell may differ.
NOISE_FACTOR, NOISE_S = 1.4, 0.01

Figures = dict[str, float]


def forms_of(job: Job) -> list[str]:
    return re.findall(r"{(\w+)}", job.words)


def children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(job: Job, work: Path, shape: str) -> Figures:
    with TemporaryDirectory(dir=work) as scratch:
        inputs, report = Inputs(work, shape, Path(scratch)), Path(scratch, "figures.json")
        words = [word.format_map(inputs) for word in job.words.split()]
        runner = "vitac" if job.is_command else "python"
        command = [sys.executable, PROBE, report, runner, job.function, *words]
        settings = os.environ | {"OMP_NUM_THREADS": "1", "VITAC_CACHE": f"{scratch}/cache"}
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        began_s, cpu_s = time.perf_counter(), children_cpu_s()
        with subprocess.Popen(command, cwd=scratch, env=settings, text=True, **pipes) as process:
            try:
                said = job.client(process) if job.client else process.communicate()
            finally:
                wall_s = time.perf_counter() - began_s
                process.terminate()
            said = said or process.communicate()
        if process.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{''.join(said)}")
        if job.makes and not inputs.place(job.makes).exists():
            inputs["out"].rename(inputs.place(job.makes))
        figures = {"wall_s": wall_s, "cpu_s": children_cpu_s() - cpu_s}
        return {k: round(v, 3) for k, v in (figures | json.loads(report.read_text())).items()}


class Cells:
    """One file for each job, with its figures by input."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options

    def _path(self, name: str) -> Path:
        return self._options.results / f"{'peer-' * (name in PEERS)}{name}.json"

    def saved(self, name: str) -> dict[str, Figures]:
        return json.loads(self._path(name).read_text()) if self._path(name).exists() else {}

    def get(self, name: str, shape: str) -> Figures | None:
        options = self._options
        is_due = shape not in self.saved(name) or (options.again and name in JOBS)
        if is_due and not options.show:
            figures = measure((JOBS | PEERS)[name], options.work, shape)
            cells = self.saved(name) | {shape: figures}
            lines = ",\n".join(f' "{s}": {json.dumps(cells[s])}' for s in SHAPES if s in cells)
            write_whole(self._path(name), f"{{\n{lines}\n}}\n".encode())
        return self.saved(name).get(shape)


def costs(figures: Figures) -> str:
    return f"{figures['wall_s']:7.2f} {figures['cpu_s']:7.2f} {figures['peak_mb']:5.0f}"


def line(name: str, shape: str, cells: Cells, ours: Figures, peer: Figures) -> str:
    job, small, grown, verdict = JOBS[name], cells.saved(name).get("small"), "", ""
    if small and shape != "small":
        form = next(form for form in forms_of(job) if form != "rig")
        given, call_s = growth(shape, form, job.pieces), ours["call_cpu_s"]
        grown = f"{call_s / small['call_cpu_s']:.1f}× of {given:.0f}×"
        allowed_s = NOISE_FACTOR * given * (small["call_cpu_s"] + NOISE_S)
        verdict = "   GROWS TOO FAST" * (call_s > allowed_s)
    return (
        f"{name:<17}{shape:<14}{costs(ours)} {ours.get('call_cpu_s', 0):7.2f} {grown:>15}  "
        f"{job.peer:<16}{costs(peer)} {ours['cpu_s'] / peer['cpu_s']:6.1f}×{verdict}"
    )


def untimed_commands() -> list[str]:
    names = [
        f"{name} {inner}".strip()
        for name, command in get_command(app).commands.items()
        for inner in getattr(command, "commands", [""])
    ]
    timed = [*(job.words for job in JOBS.values()), *ELSEWHERE]
    return [name for name in names if not any(f"{w} ".startswith(f"{name} ") for w in timed)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--inputs", nargs="+", choices=SHAPES, help="by default, each job's own")
    parser.add_argument("--again", action="store_true", help="run the cells that are saved, too")
    parser.add_argument("--show", action="store_true", help="run nothing")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/commands"))
    parser.add_argument("--work", type=Path, default=Path("runs/commands"), help="safe to delete")
    options = parser.parse_args()
    if strangers := set(options.jobs) - JOBS.keys():
        parser.error(f"no job {min(strangers)}; valid: {', '.join(JOBS)}")
    # As an installed package is, even where PYTHONDONTWRITEBYTECODE is set.
    for package in PACKAGES:
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
    options.work = options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    cells, heads = Cells(options), " wall s   CPU s    MB"
    print(f"{'job':<17}{'input':<14}{heads}  call s {'growth':>15}  {'peer':<16}{heads}    CPU")
    for name in options.jobs or JOBS:
        job = JOBS[name]
        for shape in options.inputs or (SHAPES if options.show else job.inputs):
            if shape != "small" and len(job.inputs) == 1:
                continue
            if (ours := cells.get(name, shape)) and (peer := cells.get(job.peer, shape)):
                print(line(name, shape, cells, ours, peer), flush=True)
    if not options.jobs:
        print("\nTargets: `--help` in 0.2 s, and no growth above the input's. Timed elsewhere:")
        print(*(f"  {name}: {where}" for name, where in ELSEWHERE.items()), sep="\n")
    if untimed := untimed_commands():
        sys.exit(f"add these to commands_table.py: {', '.join(untimed)}")


if __name__ == "__main__":
    main()
