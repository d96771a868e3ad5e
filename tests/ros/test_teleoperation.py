"""`vitac record` with an arm: real franky and dynamixel-sdk, over DDS, against stand-ins.

These need real time, since the gate holds the arm when a busy computer delays its source.
test_sources.py has their logic on a clock that no load disturbs.
"""

import json
import time

import numpy as np
import pytest

from arm_stand_ins import SIM_START, Hand, Operator, franka_rig, franky_sim, leader_device, node_of
from fake_devices import bench_fixture  # noqa: F401
from robotiq_responder import Responder
from stand_in_rig import wait_until
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.start import Start
from vitac_bringup.twin.twin import Twin
from vitac_ros.gate_link import GateLink, pose_from
from vitac_ros.node import connect
from vitac_ros.topics import imagined_topic
from vitac_wm.episodes import codec, open_dataset
from vitac_wm.rig import Rig

START = np.add(SIM_START, (0.1, 0, 0, -0.1, 0, 0, 0))
# On a busy computer franky-sim runs far behind real time.
SLOW = {"step_m": 0.008, "step_rad": 0.04, "joint_step_rad": 0.04}
TASKS = {"peg": {"start_joints_rad": tuple(START), "time_limit_s": 2}}


class Onlooker:
    def __init__(self, stack, rig):
        self.link = GateLink(stack.enter_context(connect(rig, "onlooker")), rig, "calibration")

    @property
    def gate(self):
        wait_until(lambda: self.link.poll() or self.link.feedback)
        return self.link.feedback

    @property
    def is_disabled(self):
        return self.gate.state == "disabled"

    def is_at(self, joints, within=0.02):
        return np.abs(np.subtract(self.gate.joints, joints)).max() < within


def statuses(episode, topic):
    return [json.loads(codec.deserialise(message).data) for message in episode.messages([topic])]


@pytest.mark.long
def test_a_leader_teleoperates_the_franka_and_an_episode_records_it(stack, tmp_path, namespace):
    rig = franka_rig(namespace=namespace, leader=leader_device(tmp_path), tasks=TASKS, limits=SLOW)
    franky_sim(stack)
    hand, arm = Hand(stack, tmp_path), Onlooker(stack, rig)
    operator = Operator(stack, rig, tmp_path, "--task", "peg")
    operator.press("", "q: quit")
    operator.insist("e", "bring the leader to the arm's pose")

    def enable_again():
        """A busy computer may silence the leader for long enough to stop the arm."""
        operator.insist("e", "arm enabled")

    def follows(joints):
        hand.move(joints)
        operator.wait_for(lambda: arm.is_at(joints) or (arm.is_disabled and enable_again()))

    # A refused enabling is forgotten: coming close moves nothing.
    near = np.add(SIM_START, 0.05)
    hand.move(near)
    assert not operator.sees("arm enabled", 0.8) and arm.is_at(SIM_START, 0.002)
    operator.insist("e", "arm enabled")
    follows(near)

    operator.insist(" ", "recording: ")
    follows(far := near + np.array([0.15, 0, 0, -0.1, 0, 0, 0.3]))
    operator.press("h", "end the episode first")
    operator.press("s", "success: ")

    operator.press("h", "arm homing")
    hand.move(START + 0.3)  # too far to engage
    operator.press("", "arm enabled: at the start pose")
    operator.wait_for(lambda: arm.is_at(START))
    assert arm.gate.state == "waiting"
    hand.move(START + 0.05)
    operator.wait_for(lambda: arm.gate.state == "following")
    follows(START + 0.05)

    hand.move(START + 0.05, silent=[3])
    assert operator.sees("servo 3 does not answer", 10)
    operator.wait_for(lambda: arm.is_disabled)
    hand.move(START + 0.2)
    assert operator.sees("leader: OK", 10)
    assert not operator.sees("arm enabled", 0.5) and arm.is_at(START + 0.05)
    assert all(hand.feels("torque"))
    operator.quit()
    operator.wait_for(lambda: not any(hand.feels("torque") + hand.feels("current")))

    [episode] = open_dataset(operator.out)
    steps = [step for step in episode.steps() if step.requested and step.observation.state]
    assert episode.outcome == "success" and len(steps) > 3
    assert np.allclose(steps[-1].requested.joints, far, atol=0.002)
    assert np.allclose(steps[-1].applied.joints, far, atol=0.02)
    assert np.allclose(steps[-1].observation.state.joints, far, atol=0.1)
    # The leader jumped; the arm was sent there at its speed limit.
    assert max(np.abs(s.requested.joints - s.applied.joints).max() for s in steps) > 0.1
    status = statuses(episode, rig.resolve("gate/status"))[-1]
    assert (status["source"], status["controller"]["mode"]) == ("leader", "joint_impedance")
    assert status["controller"]["stiffness"][0] == 600
    assert episode.summary.topics[rig.resolve("external_torques")].messages > len(steps)


POLICY = """
import time
from vitac_wm.geometry.actions import Action

class Policy:
    def act(self, observation):
        time.sleep(0.3)
        pose = observation.state.base_T_tool.copy()
        pose[1, 3] += 0.015
        return [Action(pose, 0.05)] * 10
"""


@pytest.mark.long
def test_a_policy_moves_a_real_arm_only_on_the_operators_word(stack, tmp_path, namespace):
    rig = franka_rig(namespace=namespace, tasks=TASKS)
    (tmp_path / "mine.py").write_text(POLICY)
    franky_sim(stack)
    arm = Onlooker(stack, rig)
    operator = Operator(
        stack, rig, tmp_path, "--task", "peg", "--policy", "mine:Policy", "--episodes", 2
    )
    operator.press("", "q: quit")
    operator.press(" ", "press e first")
    operator.insist("e", "arm enabled")
    assert not operator.sees("recording", 0.8) and arm.is_at(SIM_START, 0.002)
    operator.insist(" ", "recording: ")
    operator.press("", "the policy is done")
    operator.wait_for(lambda: arm.is_disabled)
    assert pose_from(arm.gate.applied_pose)[1, 3] > 0.02
    operator.press("f", "failure: ")

    # A policy that hangs as a whole is no longer thinking.
    operator.insist("e", "arm enabled")
    operator.press(" ", "recording: ")
    operator.wait_for(lambda: arm.gate.state == "following")
    (policy := node_of(operator, "policy")).suspend()
    operator.press("", "the policy fell silent")
    policy.resume()
    operator.press("", "the policy does not have the arm")
    operator.quit("s")

    first, second = open_dataset(operator.out)
    assert (first.outcome, second.outcome) == ("failure", "success")
    states = [status["state"] for status in statuses(first, rig.resolve("gate/status"))]
    assert "following waiting following" in " ".join(states)


@pytest.mark.long
def test_compare_runs_a_trial_on_a_real_arm(stack, tmp_path, namespace, bench):
    bench.set_state(gels=["OG000001"])
    options = {"serial": "OG000001", "python": str(bench.python)}
    gel = {"topic": "left/image_raw", "driver": "xense", "size": (40, 70), "options": options}
    hand = stack.enter_context(Responder(tmp_path / "port"))
    gripper = {"driver": "robotiq", "state": "gripper/state", "options": {"port": str(hand.port)}}
    rig = franka_rig(
        namespace=namespace, tasks=TASKS, streams={"tactile_left": gel}, gripper=gripper
    )
    (tmp_path / "mine.py").write_text(POLICY)
    franky_sim(stack)
    arm = Onlooker(stack, rig)
    operator = Operator(stack, rig, tmp_path, "pretrained", "mine:Policy", command="compare")
    operator.press("", "q: quit")
    assert arm.is_at(SIM_START, 0.002) and not hand.writes
    operator.insist("e", "arm enabled")
    operator.insist(" ", "recording: ")
    operator.press("", "label it with s or f")
    operator.wait_for(lambda: arm.is_disabled)
    operator.quit("s")

    [episode] = open_dataset(operator.out)
    assert episode.outcome == "success" and episode.path.with_suffix(".mp4").exists()
    assert episode.summary.topics[rig.resolve(imagined_topic("tactile_left"))].messages
    assert pose_from(arm.gate.applied_pose)[1, 3] > 0.005 and hand.writes


@pytest.mark.long
def test_a_lost_arm_ends_the_episode_and_returns_only_when_asked(stack, tmp_path, namespace):
    rig = franka_rig(namespace=namespace)
    sim, arm = franky_sim(stack), Onlooker(stack, rig)
    operator = Operator(stack, rig, tmp_path, "--task", "peg")
    operator.press("", "q: quit")
    operator.insist("e", "arm enabled")
    operator.insist(" ", "recording: ")
    height_m = pose_from(arm.gate.applied_pose)[2, 3]
    operator.wait_for(
        lambda: operator.press("n") or pose_from(arm.gate.applied_pose)[2, 3] < height_m - 0.03
    )
    sim.kill()
    told = "the arm's state is stale", "unlabelled: ", "lost the arm"
    operator.wait_for(lambda: all(words in operator.screen for words in told))
    franky_sim(stack)
    operator.press("e")
    assert not operator.sees("arm enabled", 0.5) and arm.gate.state == "fault"

    def recovers():
        """Asks the gate, since the screen still holds the status from before the fault."""
        operator.press("r")
        return not operator.sees("arm enabled", 1.0) and arm.is_disabled

    operator.wait_for(recovers)
    operator.press("nnn")
    assert not operator.sees("arm enabled", 0.5) and arm.is_at(SIM_START, 0.002)

    # A key pressed while the arm's process is stalled does not act later.
    (process := node_of(operator, "arm")).suspend()
    operator.press("h")
    time.sleep(0.6)
    process.resume()
    operator.press("", "was busy; ask again")
    assert arm.is_at(SIM_START, 0.002)
    operator.quit()


@pytest.mark.long
def test_a_leader_drives_the_twin_and_feels_its_table(stack, tmp_path, namespace):
    fields = load_rig("twin").model_dump() | {"namespace": namespace, "streams": {}}
    fields["limits"]["workspace_min_m"] = 0.25, -0.4, -0.1
    device = leader_device(tmp_path)
    config = tmp_path / "leader.yaml"
    config.write_text(config.read_text().replace("gain: 0.6", "gain: 0.0"))  # no dither
    rig = Rig.model_validate(fields | {"leader": device})
    hand, arm = Hand(stack, tmp_path), Onlooker(stack, rig)
    operator = Operator(stack, rig, tmp_path, "--task", "cuboid")
    operator.press("", "q: quit")
    operator.wait_for(lambda: all(hand.feels("torque")))
    down = np.add(arm.gate.joints, (0, 0.3, 0, 0, 0, 0, 0))
    hand.move(down)
    time.sleep(0.3)
    free = hand.feels("current")[1]
    operator.insist(" ", "recording: ")
    operator.insist("e", "arm enabled")
    hand.move(down, trigger=0.4)
    operator.wait_for(lambda: arm.gate.torques[1] > 5 and hand.feels("current")[1] < free - 50)
    operator.press("s", "success: ")
    operator.quit()

    [episode] = open_dataset(operator.out)
    steps = [step for step in episode.steps() if step.observation.state]
    assert steps[-1].applied.gripper_m == pytest.approx(0.0425, abs=0.001)
    twin = Twin(episode.rig, "cuboid")
    twin.reset(Start(**episode.header.initial_state))
    again = twin.execute([step.applied for step in steps], len(steps))[-1].observation.state
    assert np.allclose(again.joints, steps[-1].observation.state.joints, atol=0.02)


def test_the_twins_expert_is_refused_on_a_real_arm(vitac, tmp_path):
    (tmp_path / "rig.yaml").write_text(franka_rig().model_dump_json())
    arguments = "--task", "cuboid", "--policy", "scripted", "--out", tmp_path / "out"
    assert "only on the twin" in vitac("record", tmp_path / "rig.yaml", *arguments, code=1).stderr
