import pytest

from pressing import DEEP_M, SHALLOW_M, press, write_press
from vitac_wm.imagination.judge import load_judge
from vitac_wm.imagination.judge.fitting import fit_judge
from vitac_wm.imagination.judge.storage import save_judge
from vitac_wm.training.train import train


@pytest.fixture(scope="package")
def labelled(tmp_path_factory):
    """Deep presses succeed and shallow ones fail."""
    folder = tmp_path_factory.mktemp("labelled")
    for n in range(20):
        depth_m, outcome = (DEEP_M, "success") if n % 2 else (SHALLOW_M, "failure")
        write_press(folder, press(depth_m + n * 1e-4, idle=5, seed=n), outcome)
    return folder


@pytest.fixture(scope="package")
def judged(tmp_path_factory, labelled):
    """A model that knows only that the arm follows its commands, with a judge of the depth."""
    model = tmp_path_factory.mktemp("model")
    train([min(labelled.glob("*.mcap"))], model, steps=1, batch=2)
    fit_judge(model, [labelled], steps=40)
    judge = load_judge(model)
    judge.config.limits = {}  # its pictures are noise
    save_judge(judge, model)
    return model
