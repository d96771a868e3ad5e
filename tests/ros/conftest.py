"""Every test in this folder runs with a loopback network and shared memory of its own."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import pytest

HERE = Path(__file__).parent


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    """Under bare `pytest`, hands the test, fixtures and all, to an isolated pytest."""
    if os.environ.get("VITAC_ISOLATED") == "1" or HERE not in item.path.parents:
        return None

    def run_isolated():
        isolate = HERE.parents[1] / "scripts" / "isolated.sh"
        command = [isolate, sys.executable, "-m", "pytest", "-q", "-m", "", item.nodeid]
        result = subprocess.run(command, cwd=item.config.rootpath, capture_output=True, text=True)
        if result.returncode:
            pytest.fail(result.stdout + result.stderr, pytrace=False)

    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for phase, work in (("setup", dict), ("call", run_isolated), ("teardown", dict)):
        call = pytest.CallInfo.from_call(work, phase, reraise=KeyboardInterrupt)
        item.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(item, call))
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.fixture
def namespace():
    """One that no other test uses."""
    return f"/test_{uuid4().hex[:8]}"


@pytest.fixture
def stack():
    """Closes, when the test ends, what it enters with `stack.enter_context(...)`."""
    with ExitStack() as stack:
        yield stack
