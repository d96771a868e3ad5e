"""Both ends of the link to a world model, in one process, with what a faulty host may send."""

import io
from contextlib import closing
from dataclasses import replace

import numpy as np

from samples import SIZES, random_steps
from stand_in_rig import small_rig, wait_until
from vitac_ros import topics
from vitac_ros.compare.link import MOST_WAITING_FOR_THE_MODEL, LinkToModel, LinkToRig
from vitac_ros.compare.packets import PACKET, ModelStatus, Packet, StepErrors, pack, rig_digest
from vitac_ros.intake import Intake
from vitac_ros.node import connect
from vitac_ros.nodes.compare import CompareNode, Settings
from vitac_ros.outlet import Outlet
from vitac_ros.plans import Trial
from vitac_wm.episodes import codec

(STEP,) = random_steps(1)


def seeing(**changes):
    return replace(STEP, observation=replace(STEP.observation, **changes))


def malformed(topic):
    def packet(kind, *steps, **fields):
        unchecked = Packet.model_construct(**{"kind": kind, "after_ns": 1, "ahead": 1} | fields)
        return pack(topic, unchecked, steps)

    def holding(content):
        layout = codec.build("std_msgs/msg/MultiArrayLayout", [], 0)
        data = codec.serialise(PACKET, layout, np.frombuffer(content, np.uint8))
        return packet("real")._replace(data=data)

    np.save(bare_array := io.BytesIO(), np.zeros(3))
    state, whole = STEP.observation.state, codec.deserialise(packet("shadow", STEP)).data.tobytes()
    errors = {"time_ns": 2, "errors": {"main": 1e300}, "level": None, "stream": None, "reason": ""}
    return [
        *map(holding, (b"", bare_array.getvalue(), whole[:-30], whole[30:])),
        *map(packet, ("shadow", "free", "errors", "verdicts", "real", "trial", "plan", "other")),
        packet("shadow", STEP, after_ns=10**30),
        packet("shadow", STEP, ahead=-(10**12)),
        packet("free", STEP, rollout=3),
        packet("errors", errors=StepErrors.model_construct(**errors)),
        packet("shadow", seeing(images={"main": np.zeros(3)})),
        packet("shadow", seeing(images={"main": np.zeros((16, 32, 3))})),
        packet("shadow", seeing(state=replace(state, gripper_m="wide"))),
        *(
            packet("shadow", seeing(state=replace(state, base_T_tool=pose)))
            for pose in (np.eye(3), np.zeros((4, 4)), np.full((4, 4), np.nan))
        ),
    ]


def test_malformed_packets_cost_only_themselves(stack, namespace, tmp_path, capfd):
    rig = small_rig(namespace)
    node = stack.enter_context(connect(rig, "compare"))
    compare, outlet = CompareNode(node, rig, Settings(out=tmp_path, task="a")), Outlet(node)
    stack.enter_context(closing(compare.archive))
    model, shown, frames = LinkToRig(node, rig), Intake(node, rig, ["imagined/main/image_raw"]), []
    status = ModelStatus(
        name="m", host="h", rig=rig_digest(rig), sizes=SIZES, policy=None, flags_surprise=False
    )
    trial = Trial(first_ns=1, max_steps=5, instruction="")

    def has_met():
        outlet.publish_text(rig.resolve(topics.MODEL_STATUS), status.model_dump_json())
        outlet.publish_text(rig.resolve(topics.TRIAL), trial.model_dump_json())
        compare.poll()
        shown.drain()
        return compare._model and compare._trial and model.is_heard and shown.info

    wait_until(has_met)
    outlet.publish_text(rig.resolve(topics.MODEL_STATUS), "{")
    model._outlet.publish(malformed(rig.resolve(topics.FROM_MODEL)))
    model.send(Packet(kind="shadow", after_ns=rig.step_time_ns(7), ahead=2), [STEP])
    wait_until(lambda: compare.poll() or frames.extend(shown.drain()) or frames)
    assert [codec.stamp_ns(frame.data) for frame in frames] == [rig.step_time_ns(9)]
    assert not compare._trial.status.verdict and not any(compare._trial.status.free_steps)
    assert capfd.readouterr().err.count("is malformed") == 1


def test_a_model_that_hung_finds_only_the_newest_sound_packets(stack, namespace):
    rig = small_rig(namespace)
    node = stack.enter_context(connect(rig, "world_model"))
    at_rig, at_model = LinkToModel(node, rig), LinkToRig(node, rig)
    wait_until(lambda: list(at_model.packets(SIZES)) or at_rig.is_heard)
    bad, count = malformed(rig.resolve(topics.TO_MODEL)), MOST_WAITING_FOR_THE_MODEL + 50
    for number in range(count):
        at_rig.send(Packet(kind="real", after_ns=number), [STEP])
    at_rig._outlet.publish(bad)
    at_rig._outlet.flush()
    heard = [packet.after_ns for packet, *_ in at_model.packets(SIZES)]
    assert heard == list(range(50 + len(bad), count))
