import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from samples import SIZES, write_sample
from vitac_ros.intake import Intake
from vitac_ros.interfaces import message_class, qos
from vitac_ros.node import connect, spin_until
from vitac_ros.outlet import Outlet
from vitac_ros.replaying import replay
from vitac_wm.episodes import Episode, EpisodeWriter, Header, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.writer import TopicInfo
from vitac_wm.errors import VitacError
from vitac_wm.rig import standard_rig


@pytest.fixture
def episode(tmp_path, namespace):
    """20 steps with commands, an extra topic that is latched, and transforms."""
    rig = standard_rig("sample", 15, SIZES, namespace=namespace)
    messages = list(Episode(write_sample(tmp_path / "plain", rig=rig)).messages())
    first_ns, extra = messages[0].received_ns, f"{namespace}/mode"
    with EpisodeWriter(tmp_path, Header(rig=rig, task="t", source="demonstration")) as writer:
        writer.declare(extra, codec.TEXT, TopicInfo(latched=True))
        writer.write(Message(extra, codec.TEXT, codec.serialise(codec.TEXT, "go"), first_ns))
        writer.write(Message("/tf", codec.TRANSFORMS, codec.encode_transforms([], 0), first_ns))
        for message in messages:
            writer.write(message)
        return Episode(writer.finish("success"))


def heard_during(stack, episode, topics, play):
    node = stack.enter_context(connect(episode.rig, "listener"))
    intake, heard = Intake(node, episode.rig, topics), []
    with ThreadPoolExecutor(1) as pool:
        playing = pool.submit(play)
        spin_until(node, lambda: heard.extend(intake.drain()) or playing.done(), "the replay")
        playing.result()
    return heard + intake.drain(), intake


def test_a_replay_keeps_to_its_namespace_and_its_speed(stack, episode, vitac):
    own = list(episode.summary.topics)
    topics = own + [f"/replay{topic}" for topic in own]
    heard, intake = heard_during(
        stack, episode, topics, lambda: vitac("replay", episode.path, "--speed", 2, "--delay", 4)
    )
    left_out = ("/requested/", "/applied/", "/tf")
    sent = [m for m in episode.messages() if not any(part in m.topic for part in left_out)]
    heard = [message for message in heard if message.topic != "/replay/tf"]
    # The transport pads a message to whole words.
    assert sorted((m.topic, m.data.rstrip(b"\0")) for m in heard) == sorted(
        (f"/replay{m.topic}", m.data.rstrip(b"\0")) for m in sent
    )
    assert intake.info[f"/replay{episode.rig.namespace}/mode"].latched
    assert heard[-1].sent_ns - heard[0].sent_ns > 0.3e9  # paced, and not all at once


@pytest.mark.parametrize("commands", [False, True])
def test_on_its_own_topics_nothing_steers_unless_asked(episode, commands, monkeypatch):
    monkeypatch.setattr("vitac_ros.replaying.DISCOVERY_S", 0)
    counts = replay(episode, 1000, "/", commands, delay_s=0)
    steering = {episode.rig.resolve(name) for name in ("applied/pose", "requested/gripper", "mode")}
    assert steering & counts.keys() == (steering if commands else set())
    assert counts[episode.rig.resolve("main/image_raw")] == 20 and (commands or "/tf" not in counts)


def test_a_live_topic_is_refused(stack, episode, monkeypatch):
    monkeypatch.setattr("vitac_ros.replaying.DISCOVERY_S", 0.5)
    node = stack.enter_context(connect(episode.rig, "camera"))
    Outlet(node).declare(episode.rig.resolve("main/image_raw"), codec.IMAGE)
    with pytest.raises(VitacError, match="main/image_raw is live"):
        replay(episode, namespace="/")


def test_restamping_moves_stamps_to_the_present(stack, episode):
    node, heard = stack.enter_context(connect(episode.rig, "listener")), []
    topic, began_ns = f"/replay{episode.rig.resolve('tool_pose')}", time.time_ns()
    node.create_subscription(message_class(codec.POSE), topic, heard.append, qos(100), raw=True)
    replay(episode, speed=10, restamp=True, delay_s=0.5)
    spin_until(node, lambda: len(heard) > 1, "the poses")
    stamps_ns = [codec.stamp_ns(data) for data in heard]
    assert began_ns < stamps_ns[0] < time.time_ns()
    assert stamps_ns[1] - stamps_ns[0] == pytest.approx(1e9 / 150, abs=10)


@pytest.mark.parametrize(
    "options", [{"speed": 0}, {"speed": float("nan")}, {"namespace": "a b"}, {"namespace": ""}]
)
def test_bad_options_are_refused(episode, options):
    with pytest.raises(VitacError, match=r"valid: 0\.01|no ROS namespace"):
        replay(episode, **options)


def test_a_type_name_imports_only_message_packages():
    with pytest.raises(VitacError, match="not installed"):
        message_class("json/msg/loads")
