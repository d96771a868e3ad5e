import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from twin_rigs import twin_rig
from vitac_bringup.twin import physics
from vitac_bringup.twin.identity import digest
from vitac_bringup.twin.simulate import simulate
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.rig.schema import Commands, Rig


def content(path):
    return [
        (*step.observation.images.values(), step.observation.state.joints)
        for step in Episode(path).steps()
    ]


def same(first, second):
    pairs = zip(content(first), content(second), strict=True)
    return all(
        np.array_equal(a, b) for one, other in pairs for a, b in zip(one, other, strict=True)
    )


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return simulate("cuboid", 4, tmp_path_factory.mktemp("made"), seed=5, failures=0.5, workers=2)


def test_an_episode_depends_only_on_its_seed_and_shards_add_up(made, tmp_path):
    assert made.outcomes == {"success": 2, "failure": 2}
    second = simulate("cuboid", 4, tmp_path, seed=5, failures=0.5, shard=(1, 2), workers=1)
    assert [path.name for path in second.paths] == [path.name for path in made.paths[1::2]]
    assert all(map(same, second.paths, made.paths[1::2]))


def test_it_resumes_without_rewriting(made):
    times = [path.stat().st_mtime_ns for path in made.paths]
    again = simulate("cuboid", 5, made.paths[0].parent, seed=5, failures=0.5, workers=1)
    assert [path.stat().st_mtime_ns for path in again.paths[:4]] == times
    again.paths[4].unlink()


def test_a_matched_trial_starts_as_the_recorded_one_did(made, tmp_path):
    (matched,) = simulate("cuboid", None, tmp_path, starts=made.paths[0]).paths
    assert np.array_equal(content(matched)[0][0], content(made.paths[0])[0][0])
    assert [Episode(p).outcome for p in (made.paths[0], matched)] == ["failure", "success"]


def test_a_counterfactual_has_the_same_commands_and_often_another_outcome(tmp_path):
    episodes = list(
        map(
            Episode,
            simulate("cuboid", 8, tmp_path, rig=twin_rig(), counterfactuals=1, workers=1).paths,
        )
    )
    for trial, replay in zip(episodes[::2], episodes[1::2], strict=True):
        assert replay.header.parent == trial.header.id
        commands = [
            [s.requested.base_T_tool for s in e.steps() if s.requested] for e in (trial, replay)
        ]
        assert np.allclose(*commands, atol=1e-9)
        places = [e.header.initial_state["placements"]["socket"][:2] for e in (trial, replay)]
        assert 0 < np.abs(np.subtract(*places)).max() <= 0.005
    assert {e.outcome for e in episodes[::2]} == {"success"}
    assert {e.outcome for e in episodes[1::2]} == {"success", "failure"}


def test_invalid_contacts_and_broken_renders_are_dropped_and_counted(tmp_path, monkeypatch):
    skyward = twin_rig(main={"parent_T_camera": {"translation": (0, 0, 3)}})
    assert simulate("cuboid", 2, tmp_path, rig=skyward, workers=1).dropped == {"broken render": 2}
    monkeypatch.setattr(physics, "DEEPEST_VALID_CONTACT_M", 1e-5)
    assert simulate("cuboid", 1, tmp_path, rig=twin_rig()).dropped == {"invalid contact": 1}
    assert not list(tmp_path.iterdir())


def test_unstable_physics_is_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    twin = Twin(twin_rig(), "cuboid")
    state = twin.reset(0).state
    twin.physics.bump((1e15, 0, 0), 1)
    twin.execute([state.hold()], 1)
    assert twin.physics.fault == "unstable physics"


class Still:
    def act(self, observation):
        return [Action(observation.state.base_T_tool, 0.0)] * 5 if observation.step < 15 else []


def test_a_users_policy_runs_from_the_command_line(vitac, tmp_path, monkeypatch):
    monkeypatch.chdir(os.path.dirname(__file__))  # noqa: PTH120
    arguments = "--episodes", 1, "--policy", "test_simulate:Still", "--out", tmp_path, "--json"
    monkeypatch.setenv("PYTHONPATH", "..")
    episode = Episode(
        json.loads(vitac("simulate", "--task", "cuboid", *arguments).stdout)["paths"][0]
    )
    assert (episode.header.source, episode.summary.steps, episode.outcome) == (
        "rollout",
        16,
        "failure",
    )


def test_without_a_gl_driver_the_error_names_the_package(tmp_path):
    command = [sys.executable, "-m", "vitac_cli", "simulate", "--task", "cuboid", "--episodes", "1"]
    no_driver = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")}
    result = subprocess.run(
        [*command, "--out", tmp_path], env=no_driver, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "apt install libegl1" in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_plain_script_may_use_several_workers_and_ctrl_c_leaves_whole_files(tmp_path):
    script = "from vitac_bringup.twin.simulate import simulate\nprint('ran')\n"
    (tmp_path / "mine.py").write_text(script + "simulate('cuboid', 500, 'out', workers=2)")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    run = subprocess.Popen(
        [sys.executable, "mine.py"], cwd=tmp_path, start_new_session=True, **pipes
    )
    while run.poll() is None and not list(tmp_path.glob("out/*.mcap")):
        time.sleep(0.02)
    os.killpg(run.pid, signal.SIGINT)
    assert run.communicate(timeout=60)[0] == b"ran\n"
    files = list((tmp_path / "out").iterdir())
    assert 0 < len(files) < 30
    assert all(file.suffix == ".mcap" and Episode(file).summary.complete for file in files)


def test_ids_outlive_new_settings_and_follow_the_content_of_files(tmp_path):
    class LaterRig(Rig):
        added: int = 1

    def rig_with_photo(name, content):
        (tmp_path / name).write_bytes(content)
        return twin_rig({"backdrop": str(tmp_path / name)})

    assert digest(LaterRig(**twin_rig().model_dump())) == digest(twin_rig())
    first = digest(rig_with_photo("a.png", b"one"))
    assert digest(rig_with_photo("b.png", b"one")) == first
    assert digest(rig_with_photo("a.png", b"two")) != first


DESCENDING = """
from vitac_wm.geometry.actions import Action
class Policy:
    def act(self, observation):
        if observation.step == 0:
            self.target = observation.state.base_T_tool
        self.target[2, 3] -= {}
        observation.images["main"][:] = 0
        return [Action(self.target, 0.05)] if observation.step < 5 else []
"""


def test_a_policy_cannot_rewrite_its_episode_and_an_edit_to_it_runs_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for step_m in (0.002, 0.0035):
        (tmp_path / "descending.py").write_text(DESCENDING.format(step_m))
        monkeypatch.delitem(sys.modules, "descending", raising=False)
        settings = {"rig": twin_rig(main={}), "policy": "descending:Policy"}
        (path,) = simulate("cuboid", 1, "out", **settings).paths
        first, *later = Episode(path).steps()
        heights = [step.requested.base_T_tool[2, 3] for step in later]
        assert np.diff([first.observation.state.base_T_tool[2, 3], *heights]) == pytest.approx(
            [-step_m] * 5
        )
    assert simulate("cuboid", 1, "out", **settings).paths == [path]
    simulate("cuboid", 1, "other weights", **settings)
    assert len(open_dataset(tmp_path)) == 3


def test_pictures_are_stored_as_the_recorder_would(tmp_path):
    def first_picture(store):
        (path,) = simulate("cuboid", 1, tmp_path, rig=twin_rig(main={"store": store})).paths
        return next(Episode(path).steps()).observation.images["main"]

    assert np.array_equal(
        first_picture({"crop": (30, 10, 48, 32)}), first_picture({})[10:42, 30:78]
    )
    with pytest.raises(VitacError, match="reaches outside"):
        first_picture({"crop": (60, 10, 48, 32)})


def test_a_rig_that_would_lose_the_commands_is_refused(tmp_path):
    with pytest.raises(VitacError, match="no commands"):
        simulate("cuboid", 1, tmp_path, rig=twin_rig().model_copy(update={"commands": Commands()}))
