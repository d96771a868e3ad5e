"""The soak's faults, without its long stretches."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


@pytest.mark.long
@pytest.mark.parametrize("rounds", ["record: kill twin", "kill (?!twin)", "fill", "unplug"])
def test_a_fault_loses_no_episode_and_leaves_nothing(tmp_path, rounds):
    command = [sys.executable, SOAK, "--only", rounds, "--out", tmp_path / "soak.json"]
    subprocess.run(command, check=True)
    assert json.loads((tmp_path / "soak.json").read_text())["episodes"]["reported as finished"]
