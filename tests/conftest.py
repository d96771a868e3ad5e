import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from browsing import browser, page  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.parent.exists():
        pytest.skip("the public data sets in ../shared are not here")
    return folder


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITAC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def vitac():
    """Runs the command line as a user would, and checks the exit code."""

    def run(*arguments, code=0):
        command = [sys.executable, "-m", "vitac_cli", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=400)
        assert result.returncode == code, result.stderr
        return result

    return run
