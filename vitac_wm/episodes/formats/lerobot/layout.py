"""The names that LeRobot data sets use, and those that ours add."""

STATE = "observation.state"
ACTION = "action"
IMAGES = "observation.images."
TILED_TOUCH = f"{IMAGES}touch_tiled"
# A column, so that the mark survives lerobot's tools for merging and splitting sets.
IMAGINED = "vitac.imagined"

INFO = "meta/info.json"
FILES_PER_CHUNK = 1000
VERSION_OF_FORMAT = {"lerobot-v2.1": "v2.1", "lerobot-v3.0": "v3.0"}
DATA_PATH = {
    "v2.1": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "v3.0": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
}
VIDEO_PATH = {
    "v2.1": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    "v3.0": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
