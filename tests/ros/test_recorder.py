import time

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from stand_in import RGB
from stand_in_rig import StandInRig, small_rig
from vitac_ros.triggers import Refused
from vitac_wm.episodes import Episode, open_dataset


def test_episodes_from_other_peoples_drivers(stack, tmp_path, namespace):
    lab = StandInRig(stack, tmp_path, small_rig(namespace, extra_topics=["description"]))
    lab.recorder(source="rollout", policy={"name": "mine"}, instruction="go [red]on")
    with pytest.raises(Refused, match="main is missing: nothing publishes"):
        lab.call("start")
    lab.drivers(
        best_effort=["joints", "main"],
        encodings={"main": "bgra8", "tactile_left": "jpeg"},
        latched={"description": "an arm", "initial_state": '{"seed": 3}'},
    )
    lab.until(lambda: lab.status("main") == lab.status(f"{namespace}/description") == "OK")
    path = lab.start()
    began_ns = time.time_ns()
    with pytest.raises(Refused, match="already"):
        lab.call("start")
    lab.let_pass(1)
    ended_ns = time.time_ns()
    lab.let_pass(0.2)
    assert lab.call("success") == path

    with AnyReader([path]) as bag:
        messages = [(c.topic, bag.deserialize(raw, c.msgtype)) for c, _, raw in bag.messages()]
    stamps = [(t, m.header.stamp) for t, m in messages if hasattr(m, "header")]
    stored = {(topic, stamp.sec * 10**9 + stamp.nanosec) for topic, stamp in stamps}
    published = {(topic, ns) for topic, ns, _ in lab.sent() if began_ns < ns < ended_ns}
    assert len(published) > 100 and published <= stored and len(stored) == len(stamps)

    episode = Episode(path)
    assert (episode.outcome, episode.summary.complete) == ("success", True)
    assert (episode.header.initial_state, episode.header.policy.name) == ({"seed": 3}, "mine")
    assert not any(topic.lost for topic in episode.summary.topics.values())
    seen = next(s.observation for s in episode.steps() if len(s.observation.images) == 2)
    for image in seen.images.values():
        assert np.allclose(image.mean(axis=(0, 1)), RGB, atol=3)
    assert np.allclose(seen.state.joints, np.arange(1, 8) / 10)

    second = lab.start()
    lab.let_pass(0.2)
    assert lab.call("stop") == second and Episode(second).outcome is None
    assert lab.call("failure") == second and Episode(second).outcome == "failure"
    assert Episode(second).summary.topics[f"{namespace}/description"].messages == 1
    assert lab.call("discard").is_file()
    with pytest.raises(Refused, match="no episode to discard"):
        lab.call("discard")
    assert [kept.path for kept in open_dataset(lab.out)] == [path]
