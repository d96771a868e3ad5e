import time

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from stand_in import RGB
from stand_in_rig import StandInRig, small_rig
from vitac_ros.intake import Intake
from vitac_ros.triggers import Refused
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.align import Aligner
from vitac_wm.episodes.contact import contact_mask, episode_references
from vitac_wm.rig.schema import Reduction


def test_episodes_from_other_peoples_drivers(stack, tmp_path, namespace):
    lab = StandInRig(stack, tmp_path, small_rig(namespace, extra_topics=["description"]))
    lab.recorder(instruction="go [red]on")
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
    assert episode.header.initial_state == {"seed": 3}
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


def test_faults_reach_the_screen_the_diagnostics_and_the_episode(stack, tmp_path, namespace, capfd):
    lab = StandInRig(stack, tmp_path, small_rig(namespace))
    lab.recorder()
    first, second = (
        lab.drivers(only=["joints", "pose", "main", "tactile_left"]),
        lab.drivers(only=["main"]),
    )
    lab.until(lambda: "2 publishers" in lab.status("main"))
    with pytest.raises(Refused, match=r"main has 2 publishers.*gripper is missing: .* names"):
        lab.call("start")
    lab.end(second)
    lab.drivers(only=["gripper"])  # a second publisher on the arm's topic, which is allowed
    path = lab.start()
    lab.set_faults(main="frozen", pose="silent")
    lab.until(lambda: "frozen" in lab.status("main") and "silent" in lab.status("pose"))
    assert lab.statuses[f"{namespace}/recorder"].level == b"\x02"

    # The driver comes back with another QoS.
    lab.end(first)
    lab.until(lambda: "silent" in lab.status("main"))
    lab.set_faults()
    lab.drivers(only=["joints", "pose", "main", "tactile_left"], best_effort=["main"])
    lab.until(lambda: lab.status("main") == "OK")
    lab.call("stop")
    summary = Episode(path).summary
    for warning in ("main is frozen", "pose has been silent"):
        assert any(warning in problem for problem in summary.problems)
    assert summary.gaps["pose"] > 0
    assert "warning: main is frozen" in capfd.readouterr().err


def test_live_steps_are_the_recorded_ones(stack, tmp_path, namespace):
    """Two subscribers get a message at slightly different times, so the delay is generous."""
    rig = small_rig(namespace, step_delay_s=1.0)
    store = Reduction(crop=(8, 8, 40, 30), size=(20, 14), rate_hz=15, jpeg_quality=80)
    main = rig.streams["main"].model_copy(update={"store": store})
    rig = rig.model_copy(update={"streams": rig.streams | {"main": main}})
    lab = StandInRig(stack, tmp_path, rig)
    intake, aligner, heard = Intake(lab.node, rig), Aligner(rig), []
    lab.recorder()
    lab.drivers()
    lab.until(lambda: intake.drain() and len(intake.info) == 4)
    path = lab.start()
    first, live = rig.first_step_from(time.time_ns()) + 5, []

    def has_enough_steps():
        for message in intake.drain():
            heard.append(message)
            aligner.add(message)
        while aligner.deadline_ns(first + len(live)) <= intake.drained_ns:
            live.append(aligner.close(first + len(live)))
        return len(live) >= 15

    lab.until(has_enough_steps)
    lab.call("stop")
    assert heard == sorted(heard, key=lambda message: message.received_ns)

    def content(selection):
        return {n: [s.message.data for s in both] for n, both in selection.samples.items()}

    episode = Episode(path)
    recorded = {selection.time_ns: content(selection) for selection in episode.selections()}
    assert [content(s) for s in live] == [recorded[s.time_ns] for s in live]
    assert sum(len(selection.samples) == 5 for selection in live) > 7
    images = (step.observation.images.get("main") for step in episode.steps())
    assert {image.shape for image in images if image is not None} == {(14, 20, 3)}
    assert episode.summary.topics[f"{namespace}/main/image_raw"].lost == 0


def test_the_reference_is_right_with_an_object_in_hand(stack, tmp_path, namespace):
    lab = StandInRig(stack, tmp_path, small_rig(namespace))
    lab.recorder()
    lab.drivers()
    lab.until(lambda: lab.value("state") == "ready")
    lab.let_pass(1.5)
    lab.set_faults(gripper="shut", tactile_left="pressed")
    lab.let_pass(0.3)
    path = lab.start()
    lab.let_pass(0.3)
    lab.call("success")
    episode = Episode(path)
    touch = next(s.observation.images for s in episode.steps() if len(s.observation.images) == 2)
    mask = contact_mask(touch["tactile_left"], episode_references(episode)["tactile_left"])
    assert mask[16, 24] and not mask[:, :8].any()
