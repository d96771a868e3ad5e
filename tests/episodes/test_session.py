import errno
import os
import shutil
import threading
import time

import pytest

from live_samples import MS, RIG, MadeUpFeed
from vitac_wm.episodes import Episode, EpisodeWriter, spool
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.episodes.session import RESERVE_BYTES, Session
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig


def run(session, seconds):
    for _ in range(round(seconds * 100)):
        session.tick()


def ready_session(folder, feed):
    session = Session(feed.rig, folder, feed, task="test", source="demonstration")
    run(session, 1.5)
    return session


@pytest.fixture
def stalled_disk(monkeypatch):
    """Writing hangs until this is set."""
    freed, write = threading.Event(), EpisodeWriter.write
    monkeypatch.setattr(EpisodeWriter, "write", lambda *a: freed.wait(60) and write(*a))
    yield freed
    freed.set()


def test_a_stalled_disk_delays_no_start_and_loses_nothing(tmp_path, stalled_disk):
    session = ready_session(tmp_path, MadeUpFeed())
    saving = []
    for outcome in ("success", "failure"):
        session.start()
        run(session, 2)
        saving.append(session.label(outcome))
    assert not saving[0].done()
    stalled_disk.set()
    session.close()
    for saved, outcome in zip(saving, ("success", "failure"), strict=True):
        episode = Episode(saved.result())
        assert (episode.outcome, episode.summary.problems) == (outcome, [])
        assert episode.summary.topics["/joints"].messages == 201


def test_past_the_buffer_every_loss_is_counted(tmp_path, stalled_disk, monkeypatch):
    monkeypatch.setattr(spool, "MAX_WAITING_BYTES", 50_000)
    session = ready_session(tmp_path, MadeUpFeed())
    session.start()
    run(session, 2)
    stalled_disk.set()
    summary = Episode(session.close()).summary
    for topic, published in (("/main", 50), ("/joints", 200)):
        assert summary.topics[topic].lost > 0
        assert summary.topics[topic].lost + summary.topics[topic].messages == published
    assert any("too slow" in problem for problem in summary.problems)


@pytest.mark.parametrize("numbered", [True, False])
def test_a_loss_is_counted_or_else_estimated(tmp_path, numbered):
    feed = MadeUpFeed(numbered=numbered)
    session = ready_session(tmp_path, feed)
    session.start()
    feed.fault = lambda message: None if feed.counts["/main"] in (50, 51, 60) else message
    run(session, 2)
    summary = Episode(session.close()).summary
    main = summary.topics["/main"]
    assert (main.lost, main.lost_is_estimate) == (3, not numbered)
    assert "main lost" in summary.problems[0]


def test_a_loss_is_estimated_where_arm_and_gripper_share_a_topic(tmp_path):
    rig = Rig(arm=RIG.arm, gripper={"state": {"topic": "/joints", "rate_hz": 20}})
    feed = MadeUpFeed(rig, numbered=False)
    session = ready_session(tmp_path, feed)
    session.start()
    run(session, 1)
    assert sum(len(feed.drain()) for _ in range(10)) == 12
    run(session, 1)
    assert Episode(session.close()).summary.topics["/joints"].lost == 12


def test_it_says_what_fits_and_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=RESERVE_BYTES + 600_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    session = ready_session(tmp_path, MadeUpFeed())
    session.start()
    run(session, 6)
    bytes_a_minute = session.stop().result().stat().st_size * 10
    assert session.minutes_left == pytest.approx(600e6 / bytes_a_minute, rel=0.15)
    path = session.start()
    usage = usage._replace(free=RESERVE_BYTES)
    while session.episode:
        run(session, 0.1)
        time.sleep(0.001)
    with pytest.raises(VitacError, match="disk is nearly full"):
        session.start()
    session.close()
    summary = Episode(path).summary
    assert not summary.complete and "disk is nearly full" in summary.problems[-1]


@pytest.mark.parametrize("jump_s, reason", [(-60, "set back"), (86_400, "at most 3600 s")])
def test_a_jump_of_the_clock_ends_the_episode_whole(tmp_path, jump_s, reason):
    feed = MadeUpFeed()
    session = ready_session(tmp_path, feed)
    path = session.start()
    run(session, 1)
    feed.drained_ns += jump_s * 1000 * MS
    assert session.label("success").result() == path
    episode = Episode(path)
    assert reason in episode.summary.problems[-1] and episode.outcome == "success"
    assert not episode.summary.complete and 13 <= len(list(episode.steps())) <= 15
    run(session, 1)
    session.start()
    session.close()


def test_after_a_failed_write_what_came_before_is_salvaged(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "FLUSH_EVERY_S", 0)
    feed, write = MadeUpFeed(), EpisodeWriter.write
    session = ready_session(tmp_path, feed)
    failing_ns = feed.drained_ns + 1000 * MS

    def fail_later(writer, message):
        if message.received_ns > failing_ns:
            raise OSError(errno.EIO, "Input/output error")
        write(writer, message)

    with monkeypatch.context() as patch, pytest.raises(VitacError, match="Input/output error"):
        patch.setattr(EpisodeWriter, "write", fail_later)
        session.start()
        try:
            run(session, 2)
        finally:
            session.close()
    (path,) = salvage_folder(tmp_path)
    assert Episode(path).summary.topics["/joints"].messages == 99


def test_the_file_is_synced_as_it_grows_and_the_folder_at_both_ends(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.path.realpath(f"/dev/fd/{fd}")))
    session = ready_session(tmp_path, MadeUpFeed())
    session.start()
    deadline = time.monotonic() + 30
    while len(synced) < 3 and time.monotonic() < deadline:
        session.tick()
        time.sleep(0.01)
    assert synced[0] == str(tmp_path) and [name[-5:] for name in synced[1:3]] == [".open"] * 2
    session.close()
    assert synced[-2].endswith(".open") and synced[-1] == str(tmp_path)


def test_a_folder_that_cannot_be_used_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(VitacError, match="it is a file"):
        ready_session(tmp_path / "file", MadeUpFeed())
