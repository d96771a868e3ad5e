"""Where a tactile sensor is touched: its image against a reference of the untouched gel.

    references = episode_references(episode)  # by role; None where contact is unknown
    mask = contact_mask(image, references["tactile_left"])

To store references in an episode made from steps, or in one that is being recorded:

    references = {role: Reference.measure(untouched_frames[role]) for role in tactile_roles}
    write_episode(folder, header, steps, outcome, attachments=reference_attachments(references))

    tracker.add(observation)  # a ReferenceTracker, fed during and between episodes
    tracker.attach(writer)
"""

from vitac_wm.episodes.contact.mask import Reference, contact_mask
from vitac_wm.episodes.contact.storage import reference_attachments
from vitac_wm.episodes.contact.tracking import (
    ReferenceTracker,
    episode_references,
    find_reference,
)

__all__ = [
    "Reference",
    "ReferenceTracker",
    "contact_mask",
    "episode_references",
    "find_reference",
    "reference_attachments",
]
