"""What a twin task provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from vitac_bringup.twin.hand import Hand, Moves
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.shapes import Stage
from vitac_bringup.twin.start import Region

TASKS: dict[str, type["Task"]] = {}


class Task(ABC):
    """One instance serves one episode."""

    #: Where each placement is drawn from.
    regions: ClassVar[dict[str, Region]]
    #: The ways in which the expert fails on request; repeat one to make it likelier.
    mistakes: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, called: str | None = None) -> None:
        if called:
            TASKS[called] = cls

    @abstractmethod
    def build(self, stage: Stage) -> None:
        """Adds the objects."""

    def update(self, physics: Physics) -> None:  # noqa: B027
        """Runs after each step, for what rigid bodies cannot do."""

    @abstractmethod
    def succeeded(self, physics: Physics) -> bool: ...

    @abstractmethod
    def script(self, hand: Hand, mistake: str | None) -> Moves:
        """The expert. It may run in another process, so it knows only `hand.sites()`."""
