import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.server import ServerProtocol
from websockets.sync.client import connect
from websockets.sync.server import serve

from samples import random_steps
from twin_rigs import twin_rig
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes.policy_io import ActionSpace, tile_touch
from vitac_wm.errors import VitacError
from vitac_wm.model.config import StreamInput, read_config
from vitac_wm.policies import load_policy, policy_info
from vitac_wm.policies.openpi import wire
from vitac_wm.policies.openpi.connection import Connection
from vitac_wm.policies.openpi.server import serving
from vitac_wm.policies.openpi.settings import parse_address
from vitac_wm.rig import standard_rig
from vitac_wm.rollout import roll_out

SIZES = {"main": (32, 16), "wrist": (32, 16), "tactile_left": (8, 12), "tactile_right": (8, 12)}
RIG = standard_rig("lab", 15, SIZES)
SEEN = replace(random_steps(1, SIZES)[0].observation, instruction="plug it in")
HOLD = np.tile(ActionSpace("pose", RIG).state_vector(SEEN.state), (5, 1))
POSES = "actions=pose,keys=vitac,touch=tiled,checkpoint=a"
DROID = "actions=joint-steps,keys=droid,touch=none,checkpoint=a"


@contextmanager
def stand_in(answer, greeting=None):
    """A server of openpi's kind. `answer` gets each request but the warm-up."""

    def talk(connection):
        with suppress(ConnectionClosed):
            connection.send(wire.pack(greeting or {}))
            for request in map(wire.unpack, connection):
                if request.get("prompt") == "wait":
                    width = len(request.get("observation.state", range(8)))
                    reply = {"actions": np.zeros((5, width))}
                elif (reply := answer(request)) is None:
                    return
                connection.send(wire.pack(reply) if isinstance(reply, dict) else reply)

    with serve(talk, "127.0.0.1", 0, close_timeout=0.1) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def request_for(settings, reply=HOLD):
    requests = []
    with stand_in(lambda request: requests.append(request) or {"actions": reply}) as url:
        chunk = load_policy(f"{url},{settings}", RIG).act(SEEN)
    return requests[0], chunk


def test_a_request_has_the_exports_names_and_tiles():
    request, chunk = request_for(f"{POSES},camera-size=8X8")
    images = {f"observation.images.{name}" for name in ("main", "wrist", "touch_tiled")}
    assert request.keys() == {*images, "observation.state", "prompt"}
    tiled = tile_touch(SEEN.images, ["tactile_left", "tactile_right"])
    assert np.array_equal(request["observation.images.touch_tiled"], tiled)
    assert request["observation.images.main"].shape == (8, 8, 3)
    assert np.allclose([action.base_T_tool for action in chunk], [SEEN.state.base_T_tool] * 5)


def test_keys_can_be_renamed_and_dropped():
    settings = POSES.replace("tiled", "none") + ",key.main=observation/image,key.wrist="
    assert request_for(settings)[0].keys() == {"observation/image", "observation.state", "prompt"}


def test_droids_joint_positions_have_its_gripper_too():
    reply = np.append(SEEN.state.joints, 0.3)[None]
    request, (action,) = request_for(DROID.replace("joint-steps", "joints"), reply)
    assert request["observation/gripper_position"] == pytest.approx(
        1 - SEEN.state.gripper_m / 0.085
    )
    assert np.array_equal(action.joints, SEEN.state.joints) and action.gripper_m == 0.085


def test_each_of_droids_steps_counts_from_the_joints_measured_then():
    twin, asked = Twin(twin_rig(main={}, wrist={}), "cuboid"), []
    rows = np.tile([0.1, 0, 0, 0, 0, 0, 1.2, 0.8], (5, 1))
    with stand_in(lambda request: asked.append(request) or {"actions": rows}) as url:
        policy = load_policy(f"{url},{DROID}", twin.rig)
        steps = list(roll_out(twin, policy, twin.reset(0), 8, executed_steps=4))
    measured = np.array([step.observation.state.joints for step in steps[:-1]])
    targets = [step.requested.joints for step in steps[1:]]
    assert np.allclose(targets - measured, [0.02, 0, 0, 0, 0, 0, 0.2])
    assert measured[-1, 0] > measured[0, 0] + 0.01 and steps[1].requested.gripper_m == 0
    assert np.array_equal([r["observation/joint_position"] for r in asked], measured[::4])


def changed(column, value):
    rows = HOLD.copy()
    rows[:, column] = value
    return {"actions": rows}


OBJECTS = {b"__ndarray__": True, b"data": bytes(80), b"dtype": "|O", b"shape": (1, 10)}


@pytest.mark.parametrize(
    ("settings", "reply", "message"),
    [
        (
            POSES,
            "Traceback:\n  line\nKeyError: '\x1b[2Jstate'\n",
            r"reports: KeyError: ' \[2Jstate'$",
        ),
        (POSES, None, "lost the policy server"),
        (POSES, b"\xc1", "not msgpack"),
        (POSES, msgpack.packb([1]), "not a map"),
        (POSES, msgpack.packb({"actions": OBJECTS}), "not msgpack"),
        (POSES, {"action": HOLD}, "has no 'actions'"),
        (POSES, {"actions": "left"}, "not an array of numbers"),
        (POSES, {"actions": HOLD[0]}, "shape"),
        (POSES, {"actions": np.zeros((5, 32))}, r"\(5, 32\), not \(any, 10\)"),
        (POSES, {"actions": HOLD[:0]}, "0 actions"),
        (POSES, changed(0, np.nan), "not a number"),
        (POSES, changed(slice(0, 3), 0.001), "first target"),
        (POSES, changed(slice(3, 9), 0), "no rotation"),
        (POSES, changed(9, 1), "gripper"),
        (DROID, {"actions": np.append(SEEN.state.joints, 0)[None]}, "a joint step is"),
        (DROID.replace("joint-steps", "joints"), {"actions": np.zeros((5, 8))}, "first target"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_a_bad_reply_ends_the_rollout_with_one_line(settings, reply, message):
    with stand_in(lambda _: reply) as url, pytest.raises(VitacError, match=message) as fault:
        list(roll_out(None, load_policy(f"{url},{settings}", RIG), SEEN, 10))
    assert url in str(fault.value) and str(fault.value).isprintable()


def test_a_late_reply_is_never_taken_for_the_next_observations():
    replies, released = [changed(9, 0.01), changed(9, 0.02)], threading.Event()

    def answer(_):
        if (reply := replies.pop(0)) and replies:
            released.wait(30)
        return reply

    with stand_in(answer) as url:
        policy = load_policy(f"{url},{POSES},timeout_s=1", RIG)
        with pytest.raises(VitacError, match="no reply in 1 s"):
            policy.act(SEEN)
        released.set()
        time.sleep(0.05)
        assert policy.act(SEEN)[0].gripper_m == 0.02


def test_a_server_that_stops_reading_cannot_block_a_large_request():
    def greet():
        peers.append(peer := listener.accept()[0])
        protocol = ServerProtocol()
        protocol.receive_data(peer.recv(4096))
        protocol.send_response(protocol.accept(protocol.events_received()[0]))
        protocol.send_binary(wire.pack({}))
        peer.sendall(b"".join(protocol.data_to_send()))

    peers = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet).start()
        connection = Connection(f"ws://127.0.0.1:{listener.getsockname()[1]}", 30)
        with peers[0], pytest.raises(VitacError, match="no reply"):
            connection.exchange({"picture": bytes(30_000_000)}, 0.3)


@pytest.mark.parametrize(
    ("settings", "greeting", "message"),
    [
        ("", {}, r",actions=pose\|joints\|joint-steps,keys=vitac\|droid,touch=.*,checkpoint=NAME"),
        ("actions=pose,keys=vitac,checkpoint=a", {}, "address: ,touch="),
        (POSES, {"actions": "joints"}, "actions=pose, but its server has joints"),
        (POSES, {"rate_hz": 30}, "30 Hz"),
        ("action=pose", {}, "did you mean 'actions'"),
        ("actions=poses", {}, "'pose', 'joints' or 'joint-steps'"),
        (f"{POSES},actions=joints", {}, "each setting once"),
        (f"{POSES},camera_size=224", {}, "320x256"),
        (f"{POSES},key.mian=a", {}, "did you mean 'main'"),
        (f"{POSES},key.main=prompt", {}, "one key"),
        (POSES.replace("vitac", "droid"), {}, "sends joint angles"),
    ],
)
def test_nothing_that_moves_the_arm_is_left_unsaid_or_said_twice(settings, greeting, message):
    with stand_in(None, {"vitac": greeting}) as url, pytest.raises(VitacError, match=message):
        load_policy(f"{url},{settings}", RIG)


@given(st.text("ws:/@?#[],=.a1 ", max_size=25))
def test_any_address_is_understood_or_refused_in_words(text):
    with suppress(VitacError):
        assert parse_address(f"ws://{text}")[0].startswith("ws://")


@given(st.binary(max_size=40))
def test_any_bytes_are_a_map_or_refused_in_words(data):
    with suppress(VitacError):
        assert isinstance(wire.unpack(b"\x81" + data), dict)


def test_the_checkpoints_name_tells_served_policies_apart_and_the_host_does_not():
    told = {"vitac": {"actions": "pose", "keys": "vitac", "touch": "tiled"}}
    with stand_in(None, told) as one, stand_in(None) as other:
        names = f"{one},checkpoint=a", f"{other},{POSES},timeout_s=9", f"{one},checkpoint=b"
        first, same, newer = (policy_info(name, RIG) for name in names)
    assert first.is_same(same) and not first.is_same(newer) and first.executed_steps == 5


def test_a_model_must_imagine_what_the_policy_is_sent_in_the_same_shape():
    cameras = {role: StreamInput(kind="camera", size=(96, 64)) for role in ("main", "wrist")}
    model = read_config("pretrained").model_copy(update={"streams": cameras})
    with stand_in(None) as url:
        with pytest.raises(VitacError, match="--camera-size"):
            load_policy(f"{url},{DROID}", RIG, model)
        with pytest.raises(VitacError, match="imagines only main, wrist"):
            load_policy(f"{url},{POSES},camera_size=48x32", RIG, model)
        assert load_policy(f"{url},{DROID},camera_size=48x32", RIG, model).chunk_steps == 5


SERVED = """
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
class Policy:
    def check_fits(self, rig):
        if rig.rate_hz != 15:
            raise VitacError("trained at 15 Hz")
    def act(self, seen):
        self.total = seen.images["tactile_left"].mean() + (self.total if seen.step else 0)
        pose = seen.state.base_T_tool
        pose[2, 3] += self.total * 1e-6 + seen.state.wrench[2] * 1e-5
        return [Action(pose, len(seen.instruction) * 1e-3)] * 3 if seen.step < 6 else []
class ByJoints:
    def act(self, seen):
        return [Action(seen.state.base_T_tool, 0.0, seen.state.joints + 0.01)]
"""


@pytest.fixture
def served(tmp_path, monkeypatch):
    (tmp_path / "served.py").write_text(SERVED)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv(wire.KEY_VARIABLE, raising=False)
    return "served:Policy"


def test_a_served_policy_does_in_the_twin_what_it_does_in_the_process(served):
    twin = Twin(twin_rig(tactile_left={}), "cuboid")
    with serving(served, twin.rig, port=0) as address:
        assert address.startswith("ws://127.0.0.1:")
        assert policy_info(address, twin.rig).is_same(policy_info(served, twin.rig))
        local, remote = (
            list(roll_out(twin, load_policy(name, twin.rig), twin.reset(0), 20, 2))[1:]
            for name in (served, address)
        )
    assert len(remote) == 6
    for ours, theirs in zip(local, remote, strict=True):
        assert np.allclose(ours.requested.base_T_tool, theirs.requested.base_T_tool, 0, 1e-10)
        assert ours.requested.gripper_m == theirs.requested.gripper_m


def test_the_server_checks_each_clients_rig_and_keeps_their_rollouts_apart(served):
    with serving(served, RIG, port=0) as address:
        with pytest.raises(VitacError, match="trained at 15 Hz"):
            load_policy(address, standard_rig("fast", 30, SIZES))
        first, second = load_policy(address, RIG), load_policy(address, RIG)
        assert first.act(SEEN) and second.act(SEEN) and second.act(replace(SEEN, step=3))
        with pytest.raises(VitacError, match="another client"):
            first.act(replace(SEEN, step=3))
        with pytest.raises(VitacError, match="KeyError"):
            second.act(replace(SEEN, images={}))
        assert first.act(SEEN)


def test_joint_targets_are_never_served_as_poses(served):
    with serving("served:ByJoints", RIG, port=0) as address:  # noqa: SIM117
        with pytest.raises(VitacError, match="--actions joints"):
            load_policy(address, RIG).act(SEEN)
    with serving("served:ByJoints", RIG, actions="joints", port=0) as address:
        assert np.allclose(load_policy(address, RIG).act(SEEN)[0].joints, SEEN.state.joints + 0.01)


@pytest.mark.parametrize("origin", ["https://example.org", "null", "http://127.0.0.1:8000"])
def test_a_web_page_cannot_use_the_server(served, origin):
    with serving(served, RIG, port=0) as address, pytest.raises(InvalidStatus, match="403"):  # noqa: SIM117
        with connect(address, origin=origin, proxy=None):
            pass


def test_beyond_loopback_the_server_needs_a_key_and_then_asks_for_it(served, monkeypatch):
    with pytest.raises(VitacError, match=wire.KEY_VARIABLE), serving(served, RIG, host="", port=-1):
        pass
    monkeypatch.setenv(wire.KEY_VARIABLE, "secret")
    with serving(served, RIG, port=0) as address:
        assert load_policy(address, RIG).act(SEEN)
        monkeypatch.setenv(wire.KEY_VARIABLE, "guess")
        with pytest.raises(VitacError, match="401"):
            load_policy(address, RIG)


def test_the_client_needs_no_torch():
    code = "import sys, vitac_wm.policies.openpi.client; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("address", ["ws://gpu actions=pose", "ws://gpu;actions=pose"])
def test_settings_without_their_comma_are_not_taken_for_a_host(address):
    with pytest.raises(VitacError, match="is no address"):
        parse_address(address)
