"""The examples of docs/python.md, as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from lab_bags import write_bag
from vitac_bringup.rigs import load_rig
from vitac_wm.episodes import open_dataset

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.mark.long
def test_the_loop_runs_from_python_alone(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    (tmp_path / "loop.py").write_text("\n".join(blocks), "utf-8")
    (tmp_path / "bags").mkdir()
    write_bag(tmp_path / "bags" / "monday")
    subprocess.run([sys.executable, "loop.py"], cwd=tmp_path, check=True)

    (trial,) = open_dataset(tmp_path / "trials")
    assert trial.path.stem in (tmp_path / "evaluation.html").read_text("utf-8")
    (recorded,) = open_dataset(tmp_path / "data" / "recorded")
    (dream,) = open_dataset(tmp_path / "dreams", imagined=True)
    assert dream.header.parent == recorded.header.id
    assert (tmp_path / "for-lerobot" / "meta" / "info.json").is_file()
    assert [episode.outcome for episode in open_dataset(tmp_path / "imported")] == ["success"]
    found = load_rig(tmp_path / "board.yaml").streams["wrist"].parent_T_camera
    assert found.translation == pytest.approx((0.085, 0, -0.045), abs=0.003)
