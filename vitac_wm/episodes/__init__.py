"""Episodes: one MCAP file each, recorded raw and aligned into steps on reading."""

from vitac_wm.episodes.arrays import write_arrays
from vitac_wm.episodes.dataset import open_dataset
from vitac_wm.episodes.header import Header, Outcome, PolicyInfo
from vitac_wm.episodes.reader import Episode
from vitac_wm.episodes.steps import Observation, Step
from vitac_wm.episodes.writer import EpisodeWriter, write_episode

__all__ = [
    "Episode",
    "EpisodeWriter",
    "Header",
    "Observation",
    "Outcome",
    "PolicyInfo",
    "Step",
    "open_dataset",
    "write_arrays",
    "write_episode",
]
