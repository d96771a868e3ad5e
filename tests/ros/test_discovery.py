"""Which nodes find each other, on one computer and across a cable."""

import os
import sys
import time
from pathlib import Path

import pytest

from stand_in_rig import small_rig, wait_until
from two_computers import cabled_computers, started
from vitac_ros.transport import environment

# Each node announces its name, and prints the names that it hears.
NODE = """
import sys
from vitac_ros.node import connect, spin_once
from vitac_wm.rig import Rig
from std_msgs.msg import String
import rclpy
name, discovery = sys.argv[1:]
def talk(node):
    heard, publisher = set(), node.create_publisher(String, "/names", 10)
    node.create_subscription(String, "/names", lambda message: heard.add(message.data), 10)
    def announce():
        publisher.publish(String(data=name))
        print(*heard, *node.get_node_names(), flush=True)
    node.create_timer(0.1, announce)
    rclpy.spin(node, node.executor)
if discovery == "plain":
    rclpy.init()
    talk(rclpy.create_node(name))
with connect(Rig(discovery=discovery), name) as node:
    talk(node)
"""


def test_discovery_stays_on_this_computer_unless_the_rig_says_subnet(stack, tmp_path):
    computers = cabled_computers(stack)
    nodes = {
        "local_a": (0, "localhost"),
        "subnet_a": (0, "subnet"),
        "local_b": (1, "localhost"),
        "plain_b": (1, "plain"),
    }
    # Settings that a lab's shell may hold, and that must not widen a rig's discovery.
    wide = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET", "ROS_STATIC_PEERS": "192.0.2.2"}
    pids = {}
    for name, (computer, discovery) in nodes.items():
        log = stack.enter_context((tmp_path / name).open("w"))
        command = [*computers[computer], sys.executable, "-c", NODE, name, discovery]
        variables = os.environ | (wide if name == "local_a" else {})
        pids[name] = started(stack, command, stdout=log, env=variables).pid

    def known(name):
        return set((tmp_path / name).read_text().split()) & nodes.keys()

    # The controls: the cable carries discovery, and neighbours on one computer meet.
    wait_until(lambda: "plain_b" in known("subnet_a") and "subnet_a" in known("plain_b"))
    wait_until(lambda: "subnet_a" in known("local_a") and "plain_b" in known("local_b"))
    time.sleep(3.5)  # a plain node announces itself every 3 s
    assert known("local_a") == {"local_a", "subnet_a"}
    assert known("local_b") == {"local_b", "plain_b"}
    assert "local_a" not in known("plain_b") and "local_b" not in known("subnet_a")


@pytest.mark.parametrize(
    "distribution, discovery, expected",
    [
        ("humble", "localhost", {"ROS_LOCALHOST_ONLY": "1"}),
        ("humble", "subnet", {"ROS_LOCALHOST_ONLY": "0"}),
        ("jazzy", "localhost", {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}),
        ("kilted", "subnet", {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}),
    ],
)
def test_each_distribution_gets_its_own_variables(monkeypatch, distribution, discovery, expected):
    monkeypatch.setenv("ROS_DISTRO", distribution)
    variables = environment(small_rig("/lab", discovery=discovery))
    prefix = "FASTDDS" if distribution == "kilted" else "FASTRTPS"
    assert expected.items() <= variables.items()
    assert Path(variables[f"{prefix}_DEFAULT_PROFILES_FILE"]).is_file()
