import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from stand_in_rig import is_gone, small_rig, wait_until
from vitac_ros.graph import processes
from vitac_ros.launcher import Launcher, Process
from vitac_ros.node import connect
from vitac_wm.errors import VitacError


def python(name, code, **fields):
    return Process(name, [sys.executable, "-c", code], **fields)


@pytest.mark.parametrize(
    "process, cause",
    [
        (python("a", "import sys; sys.exit('vitac: no such task')"), "^no such task$"),
        (python("b", "1 / 0"), r"b process ended \(exit code 1\): ZeroDivisionError"),
        (python("c", "import os; os.kill(os.getpid(), 9)"), r"c process ended \(Killed\)"),
        (python("d", "import os; exit(os.environ['WHY'])", env={"WHY": "told"}), "told$"),
        (Process("e", ["/no/such/program"]), "No such file.*/no/such/program"),
    ],
)
def test_a_death_is_raised_with_its_cause(process, cause):
    with pytest.raises(VitacError, match=cause), Launcher([process]) as launcher:
        wait_until(launcher.check)


def test_a_deaf_child_and_its_own_children_are_killed(tmp_path):
    script = 'trap "" TERM; sleep 600 & echo $! $$ > "$0.draft"; mv "$0.draft" "$0"; wait'
    with Launcher([Process("deaf", ["sh", "-c", script, str(tmp_path / "ids")], grace_s=0.1)]):
        wait_until((tmp_path / "ids").exists)
        family = [psutil.Process(int(pid)) for pid in (tmp_path / "ids").read_text().split()]
    wait_until(lambda: all(map(is_gone, family)))


PARENT = """
import sys, time
from vitac_ros.launcher import Launcher, Process
with Launcher([Process("slow", ["sh", "-c", sys.argv[1]])]):
    time.sleep(600)
"""
SLOW = "trap 'touch asked; until [ -e go ]; do sleep 0.02; done; touch done; exit' TERM; touch up;"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_children_finish_however_the_parent_ends(tmp_path, number):
    command = [sys.executable, "-c", PARENT, f"{SLOW} sleep 600 & wait"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as parent:
        wait_until((tmp_path / "up").exists)
        family = psutil.Process(parent.pid).children(recursive=True)
        os.killpg(parent.pid, number)
        wait_until((tmp_path / "asked").exists)
        if number == signal.SIGINT:
            os.killpg(parent.pid, number)
            with pytest.raises(subprocess.TimeoutExpired):
                parent.wait(0.2)
        (tmp_path / "go").touch()
    wait_until(lambda: all(map(is_gone, family)))
    assert (tmp_path / "done").exists()


TELLING = """trap 'echo stop > $0; exit' TERM; trap 'echo fault > $0; exit' HUP
: > $0; sleep 600 & wait"""


@pytest.mark.parametrize("ending", ["stop", "interrupt", "error", "killed keeper"])
def test_a_child_can_tell_a_fault_from_a_stop(tmp_path, ending):
    told = tmp_path / "told"
    telling = Process("telling", ["sh", "-c", TELLING, str(told)])
    with suppress(VitacError, KeyboardInterrupt), Launcher([telling]) as launcher:
        keeper = psutil.Process(launcher._keeper.pid)
        wait_until(lambda: len(keeper.children(recursive=True)) == 2)
        family = keeper.children(recursive=True)
        # A session of its own would not share the command's priority.
        assert os.getsid(family[0].pid) == os.getsid(0)
        if ending == "killed keeper":
            keeper.kill()
            wait_until(told.read_text)
            family[1].kill()
            launcher.wait()
        elif ending != "stop":
            raise VitacError() if ending == "error" else KeyboardInterrupt()
    assert told.read_text() == ("stop\n" if ending in ("stop", "interrupt") else "fault\n")


def test_a_spared_process_is_told_of_though_nobody_checks(tmp_path, capfd):
    script = 'until [ -e "$0" ]; do sleep 0.02; done; kill -9 $$'
    with Launcher([Process("console", ["sh", "-c", script, str(tmp_path / "go")])]) as launcher:
        launcher.spare("console")
        (tmp_path / "go").touch()
        wait_until(lambda: "console process ended (Killed); the rig" in capfd.readouterr().err)
        assert not launcher.is_running("console")
        launcher.check()


HANGS_ON_LEAVING = """
import ctypes
from vitac_ros import node
from vitac_wm.errors import VitacError
def main(own, *_):
    own.destroy_node = ctypes.PyDLL(None).pause  # in C, with the interpreter's lock
    raise VitacError("its cause")
node.LONGEST_LEAVING_S = 1
node.run("hanging", main)
"""


@pytest.mark.long
def test_a_node_that_hangs_as_it_leaves_ends_with_its_cause_and_leaves_nothing(namespace):
    argv = [sys.executable, "-c", HANGS_ON_LEAVING, small_rig(namespace).model_dump_json(), "{}"]
    with pytest.raises(VitacError, match="its cause"), Launcher([Process("a", argv)]) as launcher:
        wait_until(launcher.check)
    assert not list(Path("/dev/shm").glob("*fast*"))


def test_only_abandoned_shared_memory_is_freed(namespace):
    killed = (
        "import os, rclpy; rclpy.init(); node = rclpy.create_node('n'); os.kill(os.getpid(), 9)"
    )
    with connect(small_rig(namespace), "bystander"):
        mapped = {m.path for m in psutil.Process().memory_maps() if "/dev/shm/fast" in m.path}
        # As from a process that was killed while it made or removed its files.
        for name in ("fastdds_0123abcd_el", "sem.fastdds_port1_mutex"):
            Path("/dev/shm", name).touch()
        with pytest.raises(VitacError), Launcher([python("killed", killed)]) as launcher:
            wait_until(launcher.check)
        assert mapped and all(map(os.path.exists, mapped))
    assert not list(Path("/dev/shm").glob("*fast*"))


def test_a_name_runs_once(namespace):
    rig = small_rig(namespace)
    with (
        connect(rig, "one"),
        pytest.raises(VitacError, match="running already"),
        connect(rig, "one"),
    ):
        pass


def test_the_rig_decides_which_drivers_run(namespace):
    nodes = {"twin": {"task": "cuboid"}, "policy": {"path": Path("a b")}}
    assert [p.name for p in processes(small_rig(namespace), nodes)] == ["policy"]
    twin = small_rig(namespace, arm={"driver": "twin"})
    assert [p.name for p in processes(twin, nodes)] == ["twin", "policy"]
    with pytest.raises(VitacError, match="unknown driver 'twine'"):
        processes(small_rig(namespace, arm={"driver": "twine"}), nodes)
