import json
import shlex
import sys
from importlib.metadata import metadata
from importlib.util import find_spec

import pytest

from vitac_wm.errors import MODULES_OF_EXTRA, VitacError, install_hint, missing_extra, require

PIP = [sys.executable, "-m", "pip", "install"]
WHEEL = {"url": "file:///my%20lab/vitac.whl", "archive_info": {}}


@pytest.fixture(autouse=True)
def no_sourced_ros(monkeypatch):
    monkeypatch.delenv("ROS_DISTRO", raising=False)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Leaves the records that an installer leaves, ahead of the real ones."""

    def record(origin, installer):
        (folder := tmp_path / "vitac_wm-0.1.0.dist-info").mkdir()
        (folder / "INSTALLER").write_text(installer)
        if origin:
            (folder / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(tmp_path)

    return record


@pytest.mark.parametrize(
    "origin, installer, words",
    [
        (WHEEL, "pip\n", [*PIP, "vitac-wm[ros,twin] @ file:///my%20lab/vitac.whl"]),
        (
            {"url": "ssh://git@lab.test/vitac", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip\n",
            [*PIP, "vitac-wm[ros,twin] @ git+ssh://git@lab.test/vitac@abc"],
        ),
        (
            {"url": "file:///clone", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip\n",
            [*PIP, "vitac-wm[ros,twin] @ git+file://localhost/clone@abc"],
        ),
        (
            {"url": "file:///Zo%C3%AB%27s%20%24lab", "dir_info": {"editable": True}},
            "pip\n",
            [*PIP, "--editable", "/Zoë's $lab[ros,twin]"],
        ),
        (
            {"url": "file:///clone", "dir_info": {}},
            "uv",
            ["uv", "pip", "install", "--python", PIP[0], "vitac-wm[ros,twin] @ file:///clone"],
        ),
        (None, "pip\n", ["pip", "install", ".[ros,twin]"]),
    ],
)
def test_the_command_names_where_the_package_came_from(installed, origin, installer, words):
    installed(origin, installer)
    assert shlex.split(install_hint("ros", "twin").partition("run: ")[2]) == words


def test_all_missing_extras_are_named_at_once(monkeypatch):
    require("ros", "twin", "model")
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(VitacError, match=r"extras ros, model; .*\[ros,model\]"):
        require("ros", "twin", "model")


def test_only_an_extras_import_is_explained():
    assert "extra formats" in str(missing_extra(ModuleNotFoundError(name="pyarrow.parquet")))
    with pytest.raises(ModuleNotFoundError):
        missing_extra(ModuleNotFoundError(name="vitac_wm.gone"))


def test_the_wheels_are_never_advised_beside_a_sourced_ros(monkeypatch):
    monkeypatch.setenv("ROS_DISTRO", "humble")
    said = str(missing_extra(ModuleNotFoundError(name="rclpy._rclpy_pybind11")))
    assert "--system-site-packages" in said and "[ros" not in said


def test_the_table_names_real_extras_and_modules():
    assert MODULES_OF_EXTRA.keys() <= set(metadata("vitac-wm").get_all("Provides-Extra"))
    assert not [
        name for names in MODULES_OF_EXTRA.values() for name in names if not find_spec(name)
    ]
