"""The operator's terminal: its keys, and one line on how the recording is doing."""

from rclpy.node import Node
from rich.live import Live
from rich.text import Text

from vitac_bringup.teleop import jog
from vitac_ros.keys import keyboard
from vitac_ros.launcher import Launcher
from vitac_ros.node import spin_once
from vitac_ros.operating import REPEATING, Operator
from vitac_wm.progress import console, say

HELP = "space: start   s: success   f: failure   enter: stop unlabelled   d: discard   q: quit"


def run_terminal(node: Node, operator: Operator, launcher: Launcher) -> None:
    """Until the operator is done."""
    operator.wait_for_nodes()
    arm, shown = operator.arm, Text()
    line = Live(console=console, auto_refresh=False, transient=True)
    with arm.at_hand(), keyboard(REPEATING, watched=operator.has_real_arm) as keys, line:
        arm_help = "   ".join(f"{key}: {words}" for key, words in arm.labels.items())
        for text in filter(None, (arm_help, jog.HELP * arm.jogs, HELP)):
            say(text)
        while not operator.is_done:
            operator.update(keys.pressed())
            if console.is_terminal and shown != (summary := _summary(operator)):
                line.update(shown := summary, refresh=True)
            launcher.check()
            spin_once(node, 0.02)


def _summary(operator: Operator) -> Text:
    if not (values := operator.recorder.own):
        return Text()
    state = values["state"]
    if state == "recording":
        state = f"● recording {float(values['seconds']):.0f} s"
    line = Text(f"{state} | {values['episodes']} kept", no_wrap=True)
    if operator.arm.state:
        line.append(f" | arm {operator.arm.state}")
    if values["minutes_left"] != "inf":
        line.append(f" | room for {values['minutes_left']} min")
    if values["message"] != "OK":
        line.append(f" | {values['message']}", style="bold red")
    return line
