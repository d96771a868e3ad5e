"""`vitac view`: serves Review, and hands it the models, which lie above the viewer."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from vitac_wm.episodes import Episode
from vitac_wm.episodes.dataset import HOW_TO_MAKE_EPISODES, discarded_paths, episode_paths
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.viewer.review import add_review
from vitac_wm.viewer.rows import Images, Prediction, Predictor
from vitac_wm.viewer.server import make_app, serving


def view(
    place: str | Path,
    models: Sequence[str | Path] = (),
    port: int | None = None,
    restart_every: int | None = None,
) -> None:
    """Prints the page's address, and serves it until Ctrl-C."""
    with reviewing(place, models, port, restart_every) as address, suppress(KeyboardInterrupt):
        print(address, flush=True)
        say("Open this address in a browser. Ctrl-C ends it.")
        threading.Event().wait()


@contextmanager
def reviewing(
    place: str | Path,
    models: Sequence[str | Path] = (),
    port: int | None = None,
    restart_every: int | None = None,
) -> Iterator[str]:
    """Yields the page's address. `place` is an episode or a folder of them."""
    if restart_every is not None and not (restart_every >= 1 and models):
        raise VitacError("restart_every is a number of steps, from 1, and needs a model")
    salvage_folder(place)
    if not (episode_paths(place) or discarded_paths(Path(place))):
        raise VitacError(f"no episodes (.mcap) in {place}; {HOW_TO_MAKE_EPISODES}")
    if Path(place).is_file():
        Episode(place)
    app = make_app(["review"], str(place))
    add_review(app, place, [_predictor(model, restart_every) for model in models])
    with serving(app, port) as address:
        yield address


def _predictor(name: str | Path, restart_every: int | None) -> Predictor:
    # Here, so that looking at episodes needs no torch.
    from vitac_wm.imagination.replay import imagined_pairs
    from vitac_wm.model.checkpoint import load_model
    from vitac_wm.model.config import has_measured_actions

    model, in_use = load_model(name), threading.Lock()

    def pairs(episode: Episode, roles: list[str]) -> Iterator[tuple[Images, Images]]:
        coming = imagined_pairs(model, episode, roles, restart_every)
        while True:
            with in_use:
                if (pair := next(coming, None)) is None:
                    return
            yield pair.real, pair.imagined

    def predict(episode: Episode) -> Prediction:
        roles = model.config.check_fits(episode.rig, episode.roles, "this episode")
        seen = f"a real frame every {restart_every} steps" if restart_every else "the first frame"
        given = "measured motion" if has_measured_actions(episode) else "commands"
        note = f"from {seen} and the {given}"
        if episode.header.id in model.config.trained_on:
            note += "; it was trained on this episode"
        sizes = {role: model.config.streams[role].size for role in roles}
        return Prediction(sizes, pairs(episode, roles), note)

    return Predictor(str(name), predict)
