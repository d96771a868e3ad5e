import multiprocessing
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from samples import SIZES, random_steps
from vitac_wm.episodes import Episode, EpisodeWriter, Header, codec, open_dataset
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contents import open_contents
from vitac_wm.episodes.inspection import inspect_path
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.episodes.writer import TopicInfo
from vitac_wm.rig import standard_rig

RIG = standard_rig("sample", 10, SIZES)
STEPS, STEPS_A_CHUNK = 20, 4
NOTE = TopicInfo("string data", reliable=False, latched=True)
OPEN_NAME = "take.mcap.0123abcd.open"


class Recording(NamedTuple):
    header: Header
    finished: bytes
    unfinished: bytes
    chunks: list[range]
    messages: list[Message]
    steps: list


def start(folder, header, steps=STEPS):
    writer, step_codec = EpisodeWriter(folder, header, "take"), StepCodec(RIG)
    writer.attach("reference.png", "image/png", b"pixels")
    writer.declare("/note", "lab_msgs/msg/Note", NOTE)
    for index, step in enumerate(random_steps(steps)):
        time_ns = RIG.step_time_ns(100 + index)
        messages = step_codec.encode_observation(step.observation, time_ns)
        if step.applied:
            messages[:0] = step_codec.encode_action(step.applied, "applied", time_ns - 10**7)
        note = Message("/note", "lab_msgs/msg/Note", codec.serialise(codec.TEXT, "hi"), time_ns)
        for message in [*messages, note]:
            writer.write(message)
        if index % STEPS_A_CHUNK == STEPS_A_CHUNK - 1:
            writer.flush()
    return writer


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    header = Header(rig=RIG, task="peg", source="demonstration")
    writer = start(tmp_path_factory.mktemp("take"), header)
    unfinished = writer.open_path.read_bytes()
    path = writer.finish("success")
    with path.open("rb") as file:
        index = make_reader(file).get_summary().chunk_indexes
    chunks = [range(c.chunk_start_offset, c.chunk_start_offset + c.chunk_length) for c in index]
    assert len(chunks) == STEPS // STEPS_A_CHUNK
    episode = Episode(path)
    messages, steps = list(episode.messages()), list(episode.steps())
    return Recording(header, path.read_bytes(), unfinished, chunks, messages, steps)


def places(take, size):
    """Any byte, and more often those that frame the records or end the file."""
    edges = [0, size - 40, *(c.start for c in take.chunks), *(c.stop for c in take.chunks)]
    near = st.builds(int.__add__, st.sampled_from(edges), st.integers(0, 60))
    return (st.integers(0, size - 1) | near).filter(lambda at: at < size)


def flipped(content, at, mask=0xFF):
    return content[:at] + bytes([content[at] ^ mask]) + content[at + 1 :]


def messages_of(take, chunks):
    def chunk(message):
        return (RIG.first_step_from(message.received_ns) - 100) // STEPS_A_CHUNK

    return [message for message in take.messages if chunk(message) in chunks]


def kept_files(folder):
    return [path.read_bytes() for path in Path(folder).glob(".trash/*")]


def assert_true_or_masked(take, steps):
    """Returns the indexes of the steps that have everything."""
    truth, whole = {step.observation.time_ns: step for step in take.steps}, []
    for step in steps:
        true = truth[step.observation.time_ns]
        for role, image in step.observation.images.items():
            assert np.array_equal(image, true.observation.images[role])
        if step.applied:
            assert np.allclose(step.applied.base_T_tool, true.applied.base_T_tool)
            assert step.applied.gripper_m == true.applied.gripper_m
        if len(step.observation.images) == len(SIZES) and step.observation.state and step.applied:
            whole.append(true.observation.step)
    return whole


@settings(max_examples=120)
@given(data=st.data())
def test_a_file_cut_at_any_byte_gives_back_every_whole_chunk(take, data):
    content = take.finished[: data.draw(places(take, len(take.finished)).filter(bool))]
    whole = [n for n, chunk in enumerate(take.chunks) if chunk.stop <= len(content)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, OPEN_NAME).write_bytes(content)
        salvaged = salvage_folder(folder)
        assert not list(Path(folder).glob("*.open")) and not salvage_folder(folder)
        assert len(salvaged) == bool(whole)
        if not whole or any(len(content) in chunk[1:] for chunk in take.chunks):
            assert kept_files(folder) == [content]
        for episode in map(Episode, salvaged):
            assert episode.header == take.header and not episode.summary.complete
            assert list(episode.messages()) == messages_of(take, whole)
            assert_true_or_masked(take, episode.steps())


@settings(max_examples=150)
@given(data=st.data(), mask=st.integers(1, 255))
def test_any_wrong_byte_in_a_finished_file_costs_at_most_its_chunk(take, data, mask):
    at = data.draw(places(take, len(take.finished)))
    others = [n for n, chunk in enumerate(take.chunks) if at not in chunk]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "take.mcap")
        path.write_bytes(flipped(take.finished, at, mask))
        found = inspect_path(path).damaged
        episode = Episode(path)
        messages, steps = list(episode.messages()), list(episode.steps())
        assert episode.header == take.header
        assert messages in (take.messages, messages_of(take, others))
        assert [s.observation.time_ns for s in steps] == [s.observation.time_ns for s in take.steps]
        assert len(assert_true_or_masked(take, steps)) >= STEPS - STEPS_A_CHUNK - 2
        same = (messages, episode.attachments(), episode.outcome)
        assert found or same == (take.messages, {"reference.png": b"pixels"}, "success")


@pytest.mark.parametrize("lost", [slice(0, 512), slice(300, 301)])
def test_a_finished_file_outlives_its_first_header(take, tmp_path, lost):
    content = bytearray(take.finished)
    content[lost] = b"\1" * len(content[lost])
    (path := tmp_path / "take.mcap").write_bytes(content)
    (episode,) = open_dataset(tmp_path)
    assert (episode.header, episode.outcome) == (take.header, "success")
    assert len(assert_true_or_masked(take, list(episode.steps()))) == STEPS - 1
    assert inspect_path(path).damaged


@settings(max_examples=100)
@given(data=st.data(), mask=st.integers(1, 255))
def test_any_wrong_byte_in_an_open_file_costs_at_most_its_chunk(take, data, mask):
    at = data.draw(places(take, len(take.unfinished)).filter(lambda at: at >= take.chunks[0].start))
    content = flipped(take.unfinished, at, mask)
    expected = messages_of(take, [n for n, chunk in enumerate(take.chunks) if at not in chunk])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, OPEN_NAME).write_bytes(content)
        (episode,) = map(Episode, salvage_folder(folder))
        messages = list(episode.messages())
        assert_true_or_masked(take, episode.steps())
        assert messages == take.messages or kept_files(folder) == [content]
        # A topic's name and type are written once, before its first message.
        if not take.chunks[0].start + 49 <= at < take.chunks[0].stop:
            assert messages in (take.messages, expected)


@pytest.mark.parametrize("finished", [True, False])
def test_no_command_is_carried_across_a_lost_span(take, tmp_path, finished, capsys):
    content = bytearray(take.finished if finished else take.unfinished)
    content[take.chunks[2].start : take.chunks[2].stop] = bytes(len(take.chunks[2]))
    (tmp_path / ("take.mcap" if finished else OPEN_NAME)).write_bytes(content)
    (episode,) = open_dataset(tmp_path)
    steps = list(episode.steps())
    assert assert_true_or_masked(take, steps)[:13] == [*range(1, 7), *range(12, 19)]
    assert all(s.applied is None and not s.observation.images for s in steps[8:12])
    assert "the messages there are lost" in " ".join(episode.damage + episode.summary.problems)
    assert "take.mcap" in capsys.readouterr().err
    assert not finished or episode.path.read_bytes() == content


def test_topics_are_recovered_from_a_damaged_first_chunk(take, tmp_path):
    (tmp_path / OPEN_NAME).write_bytes(flipped(take.unfinished, take.chunks[0].stop - 3))
    (path,) = salvage_folder(tmp_path)
    assert list(Episode(path).messages()) == messages_of(take, range(1, 5))


def test_salvage_keeps_attachments_schemas_and_qos(take, tmp_path):
    (tmp_path / "monday").mkdir()
    (tmp_path / "monday" / OPEN_NAME).write_bytes(take.unfinished)
    (path,) = salvage_folder(tmp_path)
    assert list(path.parent.iterdir()) == [tmp_path / "monday" / "take.mcap"]
    assert Episode(path).attachments() == {"reference.png": b"pixels"}
    with open_contents(path) as contents:
        assert [t.info for t in contents.declared_topics() if t.name == "/note"] == [NOTE]
    with AnyReader([path]) as bag:
        assert bag.message_count == len(take.messages)


def test_a_file_that_lacked_only_its_name_is_complete(take, tmp_path):
    (tmp_path / OPEN_NAME).write_bytes(take.finished)
    assert [path.read_bytes() for path in salvage_folder(tmp_path)] == [take.finished]


def test_a_live_episode_is_left_alone(take, tmp_path):
    writer = start(tmp_path, take.header)
    (tmp_path / "just-made.mcap.0.open").touch()
    assert salvage_folder(tmp_path) == []
    assert Episode(writer.finish("success")).summary.complete
    assert (tmp_path / "just-made.mcap.0.open").exists()


def test_another_episode_of_the_same_name_is_not_overwritten(take, tmp_path):
    other = start(tmp_path, Header(rig=RIG, task="peg", source="demonstration")).finish(None)
    content = other.read_bytes()
    (tmp_path / OPEN_NAME).write_bytes(take.unfinished)
    assert salvage_folder(tmp_path) == [tmp_path / "take-2.mcap"]
    assert other.read_bytes() == content


def test_several_at_once_all_get_the_one_episode(take, tmp_path):
    (tmp_path / OPEN_NAME).write_bytes(take.unfinished)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(open_dataset, [tmp_path] * 6))
    assert [[e.path.name for e in episodes] for episodes in found] == [["take.mcap"]] * 6
    assert [path.name for path in tmp_path.iterdir()] == ["take.mcap"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("syncs", range(3))
def test_a_killed_salvage_is_finished_by_the_next(take, tmp_path, syncs):
    def salvage_until_killed():
        lives = iter(range(syncs))
        os.fsync = lambda _: next(lives, None) is None and os.kill(os.getpid(), signal.SIGKILL)
        salvage_folder(tmp_path)

    (tmp_path / OPEN_NAME).write_bytes(take.unfinished)
    process = multiprocessing.get_context("fork").Process(target=salvage_until_killed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    (episode,) = open_dataset(tmp_path)
    assert list(episode.messages()) == take.messages
    assert {path.name for path in tmp_path.iterdir()} - {".trash"} == {"take.mcap"}


def test_a_topic_whose_damaged_declaration_names_another_type_is_left_out(take, tmp_path):
    content = take.unfinished.replace(b"/vitac/main/image_raw", b"/vitac/applied/joints", 1)
    (tmp_path / OPEN_NAME).write_bytes(content)
    (episode,) = map(Episode, salvage_folder(tmp_path))
    assert episode.roles == ["tactile_left"] and kept_files(tmp_path) == [content]
    assert "16 messages lost their topic's name" in episode.summary.problems
