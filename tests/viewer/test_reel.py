import tracemalloc

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from samples import random_steps, write_sample
from vitac_wm.episodes import Episode, EpisodeWriter, Header, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.rig import standard_rig
from vitac_wm.viewer.reel import Reel

START_NS = 10**18


def assert_same_as_reading_through(path):
    episode = Episode(path)
    steps, reel = [step.observation.images for step in episode.steps()], Reel(episode)
    for index in np.random.default_rng(0).permutation(len(steps)).tolist():
        images = reel.images(index)
        assert images.keys() == steps[index].keys(), index
        assert all(np.array_equal(images[role], steps[index][role]) for role in images)
    return steps


@settings(max_examples=12, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    camera_hz=st.sampled_from([10, 15, 30]),
    lag_s=st.sampled_from([-1.5, -0.02, 0.0, 0.03]),
    loss=st.sampled_from([0.0, 0.3]),
)
def test_any_step_is_the_one_that_training_reads(tmp_path_factory, seed, camera_hz, lag_s, loss):
    rng = np.random.default_rng(seed)
    rig = standard_rig("lab", 15, {"main": (8, 8)}, step_delay_s=0.1)
    header, topic = Header(rig=rig, task="t", source="import"), rig.streams["main"].topic
    with EpisodeWriter(tmp_path_factory.mktemp("reel"), header) as writer:
        for frame in np.flatnonzero(rng.random(3 * camera_hz) >= loss):
            received_ns = START_NS + round(1e9 * (frame + rng.uniform(0, 0.5)) / camera_hz)
            image = rng.integers(0, 256, (8, 8, 3), np.uint8)
            data = codec.encode_image(image, received_ns - round(1e9 * lag_s), "main")
            writer.write(Message(rig.resolve(topic), codec.IMAGE, data, received_ns))
            writer.flush()  # a chunk for each, as large pictures have
        path = writer.finish(None)
    assert any(assert_same_as_reading_through(path))


def large_sample(folder, count, size):
    sizes = {"main": size}
    steps = random_steps(min(count, 40), sizes)
    steps = [steps[index % len(steps)] for index in range(count)]
    return write_sample(folder, steps, rig=standard_rig("lab", 15, sizes))


@pytest.mark.parametrize("harm", ["start", "middle", "cut"])
def test_damage_shows_as_the_same_gaps(tmp_path, harm):
    path = large_sample(tmp_path, 40, (240, 160))
    data = bytearray(path.read_bytes())
    if harm == "cut":
        del data[len(data) * 2 // 3 :]
    else:
        data[200_000 if harm == "start" else len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    steps = assert_same_as_reading_through(path)
    assert 0 < sum(map(bool, steps)) < 40


def test_memory_does_not_grow_with_the_episode(tmp_path):
    path = large_sample(tmp_path, 30, (1280, 720))
    codec.typestore()
    tracemalloc.start()
    reel = Reel(Episode(path))
    assert all(reel.images(step)["main"].shape == (720, 1280, 3) for step in range(30))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
