from contextlib import ExitStack

import pytest

from vitac_wm.viewer.review import add_review
from vitac_wm.viewer.server import make_app, serving


@pytest.fixture
def serve():
    """Serves Review of a place until the test ends, and returns its address."""
    with ExitStack() as servers:

        def start(place, models=()):
            app = make_app(["review"], str(place))
            add_review(app, place, models)
            return servers.enter_context(serving(app, 0))

        yield start
