"""Episodes whose pictures say which step they are, and a way to read that off the screen."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from samples import SIZES, random_steps
from vitac_wm.episodes.contact import Reference

HOSTILE = '</script><img src=x onerror="window.ran=1"> & <b>é'
UNTOUCHED = {"tactile_left": Reference(np.full((16, 16, 3), 100, np.uint8))}


def numbered_steps(count=20, offset=0):
    """`main` is as bright as ten times its step, and the gel is pressed from step 10 on."""
    steps = []
    for index, step in enumerate(random_steps(count)):
        gel = UNTOUCHED["tactile_left"].image.copy()
        gel[2:14, 2:14] += 40 * (index >= 10)
        main = np.full((*SIZES["main"][::-1], 3), 10 * index + offset, np.uint8)
        images = {"main": main, "tactile_left": gel}
        steps.append(replace(step, observation=replace(step.observation, images=images)))
    return steps


def colours(page, role):
    """The middle of that stream's tile, in each row."""
    return page.locator(f'canvas[aria-label="{role}"]').evaluate_all(
        """(tiles) => tiles.map((tile) =>
             [...tile.getContext("2d").getImageData(tile.width / 2, tile.height / 2, 1, 1).data])"""
    )


def assert_shows(page, step, *levels):
    expect(page.locator(".player")).to_have_attribute("data-step", str(step))
    assert [colour[1] for colour in colours(page, "main")] == pytest.approx(levels, abs=3)


def is_red(page):
    red, green, *_ = colours(page, "tactile_left")[0]
    return red > green + 50
