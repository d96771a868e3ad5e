"""References inside an episode: a PNG for each sensor, and one JSON file that lists them."""

import json
from collections.abc import Mapping

import cv2
import numpy as np

from vitac_wm.episodes.contact.mask import Reference
from vitac_wm.episodes.reader import Episode
from vitac_wm.errors import VitacError

REFERENCES_VERSION = 1
INDEX = "tactile_references.json"


def _image_name(role: str) -> str:
    return f"tactile_reference.{role}.png"


def reference_attachments(references: Mapping[str, Reference | None]) -> dict[str, bytes]:
    """File contents by name, as `write_episode` takes them. Unknown references are left out."""
    files, settings = {}, {}
    for role, reference in references.items():
        if reference:
            bgr = cv2.cvtColor(reference.image, cv2.COLOR_RGB2BGR)
            files[_image_name(role)] = cv2.imencode(".png", bgr)[1].tobytes()
            settings[role] = {
                "threshold": reference.threshold,
                "smoothing_px": reference.smoothing_px,
            }
    index = json.dumps({"version": REFERENCES_VERSION, "references": settings})
    return files | {INDEX: index.encode()} if files else {}


def parse_references(files: Mapping[str, bytes], where: object) -> dict[str, Reference]:
    """The inverse of `reference_attachments`. A reference whose image was lost is left out."""
    if INDEX not in files:
        return {}
    index = json.loads(files[INDEX])
    if index["version"] > REFERENCES_VERSION:
        raise VitacError(f"{where} has tactile references from a newer ViTac; upgrade to read them")
    references = {}
    for role, settings in index["references"].items():
        png = files.get(_image_name(role))
        bgr = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR) if png else None
        if bgr is not None:
            references[role] = Reference(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), **settings)
    return references


def stored_references(episode: Episode) -> dict[str, Reference]:
    return parse_references(episode.attachments(), episode.path)
