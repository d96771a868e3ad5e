import shutil
import sys

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from samples import SIZES, random_steps, write_sample
from vitac_wm.episodes import Episode, EpisodeWriter, Header, codec, labels, open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.rig import standard_rig


@pytest.mark.parametrize("rate_hz, delay_s", [(15, 0.0), (15, 0.04), (30, 0.2), (29.97, 0.1)])
def test_steps_come_back_as_written(tmp_path, rate_hz, delay_s):
    steps = random_steps(20)
    rig = standard_rig("sample", rate_hz, SIZES, step_delay_s=delay_s)
    episode = Episode(write_sample(tmp_path, steps, rig=rig))
    read = list(episode.steps())
    assert episode.summary.steps == len(read) == 20
    assert read[0].applied is None
    for before, after in zip(steps, read, strict=True):
        for role in SIZES:
            assert np.array_equal(before.observation.images[role], after.observation.images[role])
        states = before.observation.state, after.observation.state
        assert np.allclose(states[0].base_T_tool, states[1].base_T_tool, atol=1e-12)
        assert np.array_equal(states[0].wrench, states[1].wrench)
    for before, after in zip(steps[1:], read[1:], strict=True):
        assert np.allclose(before.applied.base_T_tool, after.applied.base_T_tool, atol=1e-12)
        assert before.applied.gripper_m == pytest.approx(after.applied.gripper_m)


def test_a_gap_is_masked_and_reported(tmp_path):
    steps = random_steps(20)
    del steps[7].observation.images["main"]
    episode = Episode(write_sample(tmp_path, steps))
    missing = [s.observation.step for s in episode.steps() if "main" not in s.observation.images]
    assert missing == [7]
    assert episode.summary.gaps == {"main": 1}
    assert episode.summary.topics["/vitac/main/image_raw"].lost == 1


def test_an_episode_is_a_bag_that_rosbags_reads(tmp_path):
    with AnyReader([write_sample(tmp_path)]) as bag:
        messages = [(c.topic, bag.deserialize(raw, c.msgtype)) for c, _, raw in bag.messages()]
    assert [m.width for topic, m in messages if topic == "/vitac/main/image_raw"] == [32] * 20


def test_data_sets_leave_out_trash_copies_and_dreams(tmp_path):
    kept = write_sample(tmp_path, task="../a b")
    assert kept.parent == tmp_path
    (tmp_path / "zz-copy.mcap").write_bytes(kept.read_bytes())
    labels.discard(write_sample(tmp_path))
    write_sample(tmp_path / "dreams", source="imagined")
    assert [episode.path for episode in open_dataset(tmp_path)] == [kept]
    assert len(open_dataset(tmp_path, imagined=True)) == 2
    with pytest.raises(VitacError, match="only imagined"):
        open_dataset(tmp_path / "dreams")


def test_a_later_label_replaces_the_outcome_and_leaves_the_file(tmp_path):
    path = write_sample(tmp_path, outcome="success")
    content = path.read_bytes()
    for outcome in ("failure", None):
        labels.set_outcome(path, outcome)
        assert Episode(path).outcome == outcome
    assert path.read_bytes() == content


def test_a_misspelt_label_is_refused_and_spoils_nothing(tmp_path):
    path = write_sample(tmp_path, outcome="success")
    with pytest.raises(VitacError, match="success"):
        labels.set_outcome(str(path), "failed")
    with pytest.raises(VitacError, match="no episode file"):
        labels.set_outcome(tmp_path / "other.mcap", "failure")
    assert list(tmp_path.iterdir()) == [path]
    labels.labels_path(path).write_text('{"Outcome": "failure"}')
    with pytest.raises(VitacError, match="json: unknown key 'Outcome'"):
        open_dataset(tmp_path)


def test_a_data_set_of_links_has_every_episode_once_and_its_labels(tmp_path):
    in_folder, alone = write_sample(tmp_path / "monday"), write_sample(tmp_path / "tuesday")
    labels.set_outcome(alone, "failure")
    (chosen := tmp_path / "chosen" / "peg").mkdir(parents=True)
    for name, target in (("a", in_folder.parent), ("again", in_folder.parent), ("b.mcap", alone)):
        (chosen / name).symlink_to(target)
    (chosen / "loop").symlink_to(chosen.parent)
    found = [(episode.path.resolve(), episode.outcome) for episode in open_dataset(chosen.parent)]
    assert found == [(in_folder, "success"), (alone, "failure")]
    labels.discard(chosen / "b.mcap")
    assert Episode(alone).outcome == "failure"


def test_of_two_copies_the_relabelled_one_counts(tmp_path):
    path = write_sample(tmp_path / "demos", outcome="success")
    shutil.copytree(path.parent, tmp_path / "backup")
    labels.set_outcome(path, "failure")
    assert [episode.outcome for episode in open_dataset(tmp_path)] == ["failure"]


def test_episodes_share_a_rig_only_where_it_is_equal(tmp_path):
    rigs = [standard_rig("sample", rate_hz, SIZES) for rate_hz in (15, 15, 30)]
    first, second, other = (Episode(write_sample(tmp_path, rig=rig)) for rig in rigs)
    assert first.rig is second.rig and (first.rig, other.rig) == (rigs[0], rigs[2])


def test_a_writer_keeps_no_image_that_it_has_written(tmp_path):
    header = Header(rig=standard_rig("sample", 15, SIZES), task="peg", source="demonstration")
    data = codec.encode_image(np.zeros((16, 32, 3), np.uint8), 10**9, "main")
    topic, holders = header.rig.resolve(header.rig.streams["main"].topic), sys.getrefcount(data)
    with EpisodeWriter(tmp_path, header) as writer:
        writer.write(codec.Message(topic, codec.IMAGE, data, 10**9))
        assert sys.getrefcount(data) == holders
        assert Episode(writer.finish(None)).summary.steps == 1


def test_a_calibrated_latency_does_not_shift_steps_that_are_aligned_already(tmp_path):
    streams = {role: {"topic": role, "latency_s": 0.07} for role in SIZES}
    rig, steps = standard_rig("late", 15, SIZES, streams=streams, step_delay_s=0.1), random_steps(6)
    read = Episode(write_sample(tmp_path, steps, rig=rig)).steps()
    pictures = [[step.observation.images["main"] for step in side] for side in (steps, read)]
    assert np.array_equal(*pictures)
