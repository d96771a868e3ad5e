"""Two computers, as two network namespaces with a cable between them and no shared memory."""

import os
import subprocess

NEW_COMPUTER = "mount -t tmpfs tmpfs /dev/shm; ip link set lo up; echo up; exec sleep 600"
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def started(stack, command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def cabled_computers(stack):
    """For each of the two, the words that run a command there."""
    command = ["env", f"PATH={PATH}", "unshare", "--net", "--ipc", "--mount", "sh", "-ec"]
    holders = [started(stack, [*command, NEW_COMPUTER], stdout=subprocess.PIPE) for _ in "ab"]
    assert [holder.stdout.readline() for holder in holders] == [b"up\n"] * 2
    on = [
        ["env", f"PATH={PATH}", "nsenter", f"--target={h.pid}", "-n", "-i", "-m"] for h in holders
    ]
    cable = f"ip link add cable type veth peer name cable netns {holders[1].pid}"
    subprocess.run([*on[0], *cable.split()], check=True)
    for number, there in enumerate(on, 1):
        for setting in (f"addr add 192.0.2.{number}/24 dev cable", "link set cable up"):
            subprocess.run([*there, "ip", *setting.split()], check=True)
        subprocess.run([*there, *["ip", "route", "add", "224.0.0.0/4", "dev", "cable"]], check=True)
    return on
