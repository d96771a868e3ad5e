"""The public Python calls that no command stands for, as commands.py runs them."""

from itertools import cycle, islice

from vitac_wm.episodes import open_dataset, write_episode


def open_episodes(place: str) -> None:
    open_dataset(place)


def read_steps(place: str) -> None:
    for episode in open_dataset(place):
        for _ in episode.steps():
            pass


def write_steps(place: str, out: str) -> None:
    """As many steps as the episodes have, from a few, so that reading hardly counts."""
    episodes = open_dataset(place)
    few = list(islice(episodes[0].steps(), 8))
    for episode in episodes:
        write_episode(out, episode.header, islice(cycle(few), episode.summary.steps), "success")
