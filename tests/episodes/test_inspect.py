import json
import shutil
import subprocess
import sys

import pytest

from samples import random_steps, write_sample
from vitac_wm.episodes import Episode, labels
from vitac_wm.episodes.inspection import inspect_path
from vitac_wm.episodes.inspection_text import describe
from vitac_wm.errors import VitacError

BAG_COUNTS = {
    "rosbag2_py/{}/talker": 20,
    "rosbag2_py/{}/wbag": 6074,
    "rosbag2_py/{}/reindex_test_bags/multiple_files": 3177,
    "rosbag2_py/{}/convert_a": 150,
    "rosbag2_py/{}/convert_b": 75,
    "rosbag2_tests/{}/cdr_test": 7,
    "rosbag2_tests/{}/bag_with_topics_and_service_events": 10,
    "rosbag2_transport/{}/test_bag_for_seek": 5,
}


def test_json_has_the_promised_keys_and_damage_sets_the_exit_code(tmp_path, vitac):
    steps = random_steps(20)
    del steps[7].observation.images["main"]
    paths = write_sample(tmp_path, task="a"), write_sample(tmp_path, steps, None, task="b")
    clean, gappy = json.loads(vitac("inspect", tmp_path, "--json").stdout)["episodes"]
    promised = {"source": "demonstration", "outcome": "success", "steps": 20, "complete": True}
    assert clean.items() >= (promised | {"path": str(paths[0]), "problems": []}).items()
    assert gappy["outcome"] is None and gappy["topics"]["/vitac/main/image_raw"] == 19
    assert "main is missing from 1 of 20 steps" in gappy["problems"]
    assert clean["timing"]["/vitac/main/image_raw"]["rate_hz"] == pytest.approx(15)

    content = bytearray(paths[0].read_bytes())
    content[len(content) // 2] ^= 1
    paths[0].write_bytes(content)
    assert "DAMAGED" in vitac("inspect", tmp_path, code=1).stdout


def test_a_step_that_several_streams_lack_is_one_problem(tmp_path):
    steps = random_steps(20)
    steps[7].observation.images.clear()
    (found,) = inspect_path(write_sample(tmp_path, steps)).episodes
    assert found.problems[0] == "main, tactile_left are missing from 1 of 20 steps"
    assert sum("missing" in problem for problem in found.problems) == 1


def test_it_needs_neither_torch_nor_ros(tmp_path):
    write_sample(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "vitac_cli", "inspect", tmp_path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "mcap" in modules and not modules & {"torch", "rclpy", "pyarrow", "h5py", "av"}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: b"not a bag",
        lambda content: content[:-1],
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b'"rate_hz":15.0', b'"rate_hz":16.0', 1),
        lambda content: content.replace(b'"outcome":"success"', b'"outcome":"failure"'),
    ],
)
def test_one_spoilt_file_is_found_and_hides_no_other(tmp_path, spoil):
    bad, good = write_sample(tmp_path, task="a"), write_sample(tmp_path, task="b")
    bad.write_bytes(spoil(bad.read_bytes()))
    found = {finding.path: finding.damaged for finding in inspect_path(tmp_path).episodes}
    assert found == {str(bad): True, str(good): False}


def test_it_gets_an_abandoned_episode_and_tells_of_one_it_cannot(tmp_path):
    for source in ("demonstration", "import"):
        path = write_sample(tmp_path, task=source, source=source)
        path.with_suffix(".mcap.0.open").write_bytes(path.read_bytes()[:-50])
        path.unlink()
    salvaged, left = inspect_path(tmp_path).episodes
    assert (salvaged.steps, salvaged.complete, salvaged.damaged) == (20, False, False)
    assert left.damaged and left.path.endswith(".open")


def test_labels_copies_and_users_text(tmp_path):
    path = write_sample(tmp_path, task="\x1b[2J[red]")
    shutil.copy(path, tmp_path / "zz.mcap")
    labels.set_outcome(path, "failure")
    inspection = inspect_path(tmp_path)
    assert inspection.outcomes == {"success": 1, "failure": 1, "unlabelled": 0}
    assert "a copy of" in inspection.episodes[1].problems[0]
    assert "?[2J[red]" in describe(inspection)
    labels.labels_path(path).write_text('{"outcome": "won"}')
    assert "'success' or 'failure'" in inspect_path(path).episodes[0].problems[0]


def test_a_newer_episode_is_named_as_such(tmp_path):
    with pytest.raises(VitacError, match="newer ViTac"):
        Episode(write_sample(tmp_path, version=2))


def test_nothing_to_inspect_is_an_error(tmp_path):
    for place, cause in ((tmp_path, "no episodes or bags"), (tmp_path / "x", "no file or folder")):
        with pytest.raises(VitacError, match=cause):
            inspect_path(place)


def test_rosbag2s_own_bags_are_counted_and_left_as_they_are(real_data):
    folder = real_data / "rosbag2_resources"
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    inspection = inspect_path(folder)
    expected = {str(folder / "ros2bag/empty_bag"): 0} | {
        str(folder / name.format(storage)): count
        for name, count in BAG_COUNTS.items()
        for storage in ("mcap", "sqlite3")
    }
    assert {bag.path: sum(bag.topics.values()) for bag in inspection.episodes} == expected
    assert not inspection.damaged
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("storage, suffix", [("mcap", "mcap"), ("sqlite3", "db3")])
@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_missing_or_cut_split_is_damage(real_data, tmp_path, storage, suffix, fault):
    for path in (real_data / "rosbag2_resources/rosbag2_py" / storage / "wbag").iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    split = tmp_path / f"wbag_2.{suffix}"
    split.unlink() if fault == "missing" else split.write_bytes(split.read_bytes()[:9000])
    (bag,) = inspect_path(tmp_path).episodes
    assert bag.damaged and split.name in bag.problems[0]
    assert sum(bag.topics.values()) >= 6074 - 1240
