import subprocess
import sys

import pytest

from vitac_bringup.rigs import FOLDER

TWIN = (FOLDER / "twin.yaml").read_text()
SIMULATE = "simulate --episodes 1 --out out --task"


@pytest.mark.parametrize(
    "command, words",
    [
        ("init new.yaml --like twim", "(did you mean 'twin'?)"),
        ("inspect nothing.mcap", "nothing.mcap"),
        ("imagine pretrained nothing.mcap", "no episode file at nothing.mcap"),
        ("score nowhere empty", "give a folder from `vitac train`, or `pretrained`"),
        ("train empty --out model", "no episodes (.mcap) in empty; `vitac record`"),
        (f"{SIMULATE} peg", "unknown twin task 'peg'; valid: charger, cuboid, cucumber, u-block"),
        (
            f"{SIMULATE} cuboid --rig none.yaml",
            "no rig file at none.yaml; give a YAML file, or `twin`",
        ),
        (
            f"{SIMULATE} cuboid --rig typo.yaml",
            "line 5: unknown key 'rate_hs' (did you mean 'rate_hz'?); valid: arm",
        ),
        (f"{SIMULATE} cuboid --policy act", "unknown policy 'act'; valid: a policy's folder"),
        (f"{SIMULATE} cuboid --failures 30", "failures is a share from 0 to 1"),
        ("record twin --task peg --out out", "valid: charger, cuboid, cucumber, u-block"),
        ("compare fast.yaml pretrained scripted", "is at 30 Hz, but the model takes 15 Hz"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(vitac, tmp_path, monkeypatch, command, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "typo.yaml").write_text(TWIN.replace("\nrate_hz", "\nrate_hs"))
    (tmp_path / "fast.yaml").write_text(TWIN.replace("\nrate_hz: 15", "\nrate_hz: 30"))
    result = vitac(*command.split(), code=1)
    assert words in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not result.stdout
    assert len(list(tmp_path.iterdir())) == 3


def test_help_imports_nothing_heavy():
    code = "import sys, vitac_cli.main; print(*{'numpy', 'torch', 'rclpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
