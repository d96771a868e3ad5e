import pytest

from act_samples import write_demonstration
from vitac_wm.policies.act.training import train_policy


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demonstrations")
    for instruction in ("go left", "go right"):
        write_demonstration(folder, instruction)
    return folder


@pytest.fixture(scope="session")
def trained(demonstrations, tmp_path_factory):
    return train_policy([demonstrations], tmp_path_factory.mktemp("policy"), steps=300)
