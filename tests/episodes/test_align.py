import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import SIZES, random_steps, write_sample
from vitac_wm.episodes import Episode, Observation, Step, codec
from vitac_wm.episodes.align import Aligner, RecordingAligner, loss_marker
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import Rig, channels

MS = 10**6
START_MS = 1_700_000_000_000
PIXEL = np.zeros((1, 1, 3), np.uint8)


def make_rig(delay_s=0.05, **timing):
    return Rig.model_validate(
        {
            "rate_hz": 10,
            "step_delay_s": delay_s,
            "arm": {"pose": {"topic": "/pose", **timing}},
            "commands": {"applied": {"pose": "/target", "joints": "/angles", "gripper": "/grip"}},
            "streams": {"main": {"topic": "/main", **timing}, "wrist": "/wrist"},
        }
    )


def message(topic, stamp_ms, received_ms=None, x=0.0):
    stamp_ns = (START_MS + stamp_ms) * MS
    received_ns = stamp_ns if received_ms is None else (START_MS + received_ms) * MS
    if topic in ("/main", "/wrist"):
        return Message(topic, codec.IMAGE, codec.encode_image(PIXEL, stamp_ns, ""), received_ns)
    if topic == "/grip":
        data = codec.encode_joints(["gripper_width"], [x], stamp_ns)
        return Message(topic, codec.JOINT_STATE, data, received_ns)
    data = codec.encode_pose(poses.from_rpy((x, 0, 0), (0, 0, x)), stamp_ns, "")
    return Message(topic, codec.POSE, data, received_ns)


def in_order(messages):
    return sorted(messages, key=lambda message: message.received_ns)


def offline(rig, messages):
    recording = RecordingAligner(rig)
    return [s for m in in_order(messages) for s in recording.add(m)] + recording.finish()


def decoded(rig, messages):
    step_codec = StepCodec(rig)
    steps = map(step_codec.decode, offline(rig, messages))
    return {step.observation.time_ns // MS - START_MS: step for step in steps}


def by_the_rules(rig, messages, time_ns):
    """The docs' rules, applied to the whole recording at once."""
    chosen = {}
    for channel in channels(rig):
        deadline_ns = time_ns + rig.step_delay_ns
        arrived = [m for m in messages if m.topic == channel.topic and m.received_ns <= deadline_ns]
        if channel.is_command:
            chosen[channel.name] = arrived[-1:]
            continue
        offsets = {}
        for candidate in arrived:
            stamp_ns = codec.stamp_ns(candidate.data)
            if abs(offset := stamp_ns - channel.latency_ns - time_ns) <= channel.tolerance_ns:
                offsets.setdefault(offset, candidate)
        sides = sorted(o for o in offsets if o <= 0)[-1:] + sorted(o for o in offsets if o > 0)[:1]
        if channel.kind == "image" or 0 in sides:
            sides = sorted(sides, key=abs)[:1]
        chosen[channel.name] = [offsets[offset] for offset in sides]
    return {name: picked for name, picked in chosen.items() if picked}


rigs = st.builds(
    make_rig,
    st.sampled_from([0, 0.05, 0.3]),
    latency_s=st.sampled_from([0, 0.04, -0.02]),
    tolerance_s=st.sampled_from([None, 0.01, 0.25]),
)
traffic = st.lists(
    st.tuples(
        st.sampled_from(["/main", "/wrist", "/pose", "/target"]),
        st.integers(0, 100).map(lambda tens: 10 * tens),
        st.sampled_from([0, 0, 10, 50, 51, 120, 300, -30]),
        st.floats(0, 1),
    ),
    min_size=8,
    max_size=60,
).map(lambda rows: in_order(message(topic, at, at + lag, x) for topic, at, lag, x in rows))


@settings(max_examples=150)
@given(rigs, traffic)
def test_steps_are_consecutive_and_follow_the_rules(rig, messages):
    selections = offline(rig, messages)
    assert set(np.diff([selection.time_ns for selection in selections])) <= {100 * MS}
    for selection in selections:
        chosen = {name: [s.message for s in both] for name, both in selection.samples.items()}
        assert chosen == by_the_rules(rig, messages, selection.time_ns)


@settings(max_examples=150)
@given(rigs, traffic, st.randoms(use_true_random=False))
def test_live_gives_the_same_steps_however_it_is_polled(rig, messages, random):
    aligner, waiting = Aligner(rig), list(messages)
    for expected in offline(rig, messages):
        if random.random() < 0.2:
            continue  # a busy caller skips steps
        step = rig.first_step_from(expected.time_ns)
        now_ns = aligner.deadline_ns(step) + random.choice([0, 0, 30, 250, 2000]) * MS
        batch = [m for m in waiting if m.received_ns <= now_ns]
        del waiting[: len(batch)]
        turn = random.sample(aligner.topics, len(aligner.topics))
        for arrival in sorted(batch, key=lambda message: turn.index(message.topic)):
            aligner.add(arrival)
        assert aligner.close(step) == expected


def test_a_dead_stream_delays_nothing():
    recording = RecordingAligner(make_rig())
    for at in range(0, 2000, 10):
        topics = ["/pose", "/main"] + ["/wrist"] * (at < 500)
        closed = [s for topic in topics for s in recording.add(message(topic, at))]
        if at > 700:
            # The first arrival after a step's deadline, 50 ms past it, brings the step.
            assert [s.time_ns // MS - START_MS for s in closed] == [at - 60] * (at % 100 == 60)
            assert all(s.samples.keys() == {"main", "pose"} for s in closed)


def test_latency_moves_a_stream_back_in_time():
    frames = [message("/main", at) for at in range(0, 500, 10)]
    for selection in offline(make_rig(latency_s=0.03), frames):
        (sample,) = selection.samples["main"]
        assert codec.stamp_ns(sample.message.data) == selection.time_ns + 30 * MS


def test_a_pose_is_interpolated_and_a_gap_is_not():
    times = [at for at in range(0, 1000, 30) if not 410 < at < 590]
    steps = decoded(make_rig(), [message("/pose", at, x=at / 1000) for at in times])
    assert steps[500].observation.state is None
    for at in (100, 200, 700, 800):
        expected = poses.from_rpy((at / 1000, 0, 0), (0, 0, at / 1000))
        assert np.allclose(steps[at].observation.state.base_T_tool, expected)


def test_action_k_is_issued_after_observation_k_and_held_by_the_next_step():
    messages = [message("/pose", at) for at in range(0, 501, 100)]
    messages += [message("/target", 100 * k + 51, x=k) for k in range(4)]
    steps = list(decoded(make_rig(), messages).values())
    assert steps[0].applied is None
    assert [step.applied.base_T_tool[0, 3] for step in steps[1:]] == [0, 1, 2, 3, 3]


def test_a_lost_gripper_command_is_unknown_until_the_next():
    messages = [message(t, at) for at in range(0, 801, 100) for t in ("/pose", "/target")]
    messages += [message("/grip", 0, x=0.08), message("/grip", 600, x=0.01)]
    steps = decoded(make_rig(), [*messages, loss_marker((START_MS + 280) * MS)])
    widths = [step.applied and step.applied.gripper_m for step in steps.values()]
    assert widths == [0.08] * 3 + [None] * 3 + [0.01] * 3


def test_a_new_joint_target_replaces_an_old_pose_target_and_the_reverse(tmp_path):
    steps = random_steps(4)
    by_joints = Action(kinematics.forward(kinematics.HOME), 0.02, kinematics.HOME)
    steps[1] = Step(steps[1].observation, by_joints, by_joints)
    read = list(Episode(write_sample(tmp_path, steps)).steps())
    assert np.array_equal(read[1].applied.joints, kinematics.HOME)
    assert read[2].applied.joints is None

    rig = make_rig()
    angles = codec.encode_joints(rig.arm.joint_names, kinematics.HOME, 0)
    messages = [message("/pose", at) for at in range(0, 301, 100)] + [message("/target", 0)]
    messages.append(Message("/angles", codec.JOINT_STATE, angles, (START_MS + 200) * MS))
    assert np.allclose(decoded(rig, messages)[200].applied.base_T_tool, by_joints.base_T_tool)


def test_what_is_absent_throughout_costs_no_step(tmp_path):
    states = [RobotState(step.observation.state.base_T_tool, 0.0) for step in random_steps(10)]
    steps = [Step(Observation({"main": PIXEL}, state)) for state in states]
    episode = Episode(write_sample(tmp_path, steps))
    assert episode.summary.steps == len(list(episode.steps())) == 10
    assert episode.roles == ["main"] and episode.action_source == "measured"


def test_unwanted_images_are_left_out_and_change_nothing_else(tmp_path):
    episode = Episode(write_sample(tmp_path))
    for whole, part in zip(episode.steps(), episode.steps(["main"]), strict=True):
        assert whole.observation.images.keys() == SIZES.keys()
        assert np.array_equal(part.observation.images.pop("main"), whole.observation.images["main"])
        assert not part.observation.images and part.observation.time_ns == whole.observation.time_ns
    with pytest.raises(VitacError, match="valid: main, tactile_left"):
        next(episode.steps(["top"]))


def test_a_malformed_message_is_a_gap(capsys):
    frames = [message("/main", at) for at in range(0, 401, 100)]
    frames[2] = frames[2]._replace(data=frames[2].data[:20])
    frames[3] = frames[3]._replace(data=b"")
    steps = decoded(make_rig(), frames)
    assert [at for at, step in steps.items() if not step.observation.images] == [200, 300]
    assert "/main" in capsys.readouterr().err


WILD_CLOCKS = {
    "stamps frozen": lambda n: (0, n),
    "stamps an hour ahead": lambda n: (n + 3_600_000, n),
    "stamps an hour behind": lambda n: (n - 3_600_000, n),
    "stamps running backwards": lambda n: (-n, n),
    "both frozen": lambda n: (0, 0),
    "receive time set back an hour": lambda n: (n - 3_600_000 * (n > 0),) * 2,
}


@pytest.mark.parametrize("clock", WILD_CLOCKS)
@pytest.mark.parametrize("topic", ["/main", "/target"])
def test_wild_clocks_do_not_fill_memory(clock, topic):
    recording = RecordingAligner(make_rig())
    recording.add(message("/wrist", 0))
    arrivals = [message(topic, *WILD_CLOCKS[clock](n)) for n in range(0, 10_000, 25)]
    tracemalloc.start()
    for arrival in arrivals:
        recording.add(arrival._replace(data=arrival.data + bytes(100_000)))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # No state arrives to close the 100 steps, so each keeps its one command.
    assert held < (20 if topic == "/main" else 105) * 100_000


def test_a_leap_of_years_is_refused_and_not_stepped_through():
    with pytest.raises(VitacError, match="at most 3600 s"):
        offline(make_rig(), [message("/main", 0), message("/main", 10**11)])
