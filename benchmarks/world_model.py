"""How fast each preset imagines and trains, on the GPU if there is one.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/world_model.py tiny
    .venv/bin/python benchmarks/world_model.py base cosmos-2b

`tiny` has the shipped weights. The others are untrained, which does not change their speed.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import torch

from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import open_dataset
from vitac_wm.evaluation.score import imagined_fps
from vitac_wm.model.checkpoint import for_inference, load_model
from vitac_wm.model.config import PRESETS, ModelConfig, StreamInput
from vitac_wm.model.hardware import best_device
from vitac_wm.model.world_model import WorldModel
from vitac_wm.training.encoding import Encoding
from vitac_wm.training.lessons import Lessons
from vitac_wm.training.loop import Stage, optimise
from vitac_wm.training.windows import Windows

TARGET_FPS = {"tiny": 150, "base": 120, "cosmos-2b": 31}
KINDS = {"main": "camera", "wrist": "camera", "tactile_left": "tactile", "tactile_right": "tactile"}
WARM_UP_STEPS = 3


def make(name: str, given: argparse.Namespace) -> WorldModel:
    if name == "tiny":
        return load_model("pretrained", trainable=True)
    preset = PRESETS[name]
    shape = preset.architecture.model_copy(update={"blocks": given.blocks} if given.blocks else {})
    streams = {role: StreamInput(kind=kind, size=given.size) for role, kind in KINDS.items()}
    with best_device():
        return WorldModel(
            ModelConfig(rate_hz=15, streams=streams, architecture=shape, design=preset.design)
        )


def peak_gb() -> str:
    if not torch.cuda.is_available():
        return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB so far"
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f"{peak / 1e9:.1f} GB on the GPU"


def imagining(name: str, given: argparse.Namespace, work: Path) -> None:
    model = for_inference(make(name, given))
    window = Windows(Encoding(model, False).cache(open_dataset(work), work / ".cache")).read([0])
    steps = 4 if name == "cosmos-2b" else 1
    fps = imagined_fps(model, window, given.repeats, steps)
    print(f"  {fps:.1f} frames a second in {steps} steps (target {TARGET_FPS[name]}); {peak_gb()}")
    if name == "cosmos-2b":
        slow = imagined_fps(model, window, max(1, given.repeats // 5), 35)
        print(f"  {slow:.1f} in 35 steps, so {fps / slow:.1f} times as fast (target 6)")


def training(name: str, given: argparse.Namespace, work: Path) -> None:
    model, batch = (
        make(name, given),
        given.batch or min(PRESETS[name].batch, PRESETS[name].micro_batch),
    )
    encoding, times = Encoding(model, model.encodes_frames_alone), []
    windows = Windows(encoding.cache(open_dataset(work), work / ".cache"))
    model.transformer.prepare_to_train(given.compile)
    muon, steps = model.config.design.recipe == "fast", WARM_UP_STEPS + given.repeats
    optimise(
        model.transformer,
        Lessons(model, windows, batch, contact_weight=1.0, own_share=0.375),
        Stage("Training", 1e-5, None, steps, 0, muon=muon, averages=True),
        None,
        lambda *_: times.append(time.perf_counter()),
    )
    seconds = (times[-1] - times[WARM_UP_STEPS - 1]) / given.repeats
    print(f"  trains on {batch / seconds:.1f} windows a second at batch {batch}; {peak_gb()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+", choices=PRESETS)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--size", type=int, nargs=2, default=(320, 256))
    parser.add_argument("--blocks", type=int, help="fewer, to rehearse without a GPU")
    parser.add_argument("--episode", type=Path, help="a twin episode, where MuJoCo cannot render")
    given = parser.parse_args()
    where = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    with tempfile.TemporaryDirectory() as folder:
        if given.episode:
            Path(folder, "episode.mcap").symlink_to(given.episode.resolve())
        else:
            simulate("cuboid", 1, folder, seed=600_000)
        for name in given.presets:
            print(f"{name}, {'shipped' if name == 'tiny' else 'untrained'} weights, on {where}:")
            imagining(name, given, Path(folder))
            training(name, given, Path(folder))


if __name__ == "__main__":
    main()
