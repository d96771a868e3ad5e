"""What the doctor found."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class Check(NamedTuple):
    name: str
    level: Literal["ok", "warning", "failure"]
    text: str  # what is so, and unless it is fine, the fix


@dataclass(frozen=True)
class Report:
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.level != "failure" for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [check._asdict() for check in self.checks]}

    def __str__(self) -> str:
        width = max(len(check.name) for check in self.checks)
        lines = [f"{c.level:<7}  {c.name:<{width}}  {c.text}" for c in self.checks]
        levels = [check.level for check in self.checks]
        tally = f"failures: {levels.count('failure')}, warnings: {levels.count('warning')}"
        return "\n".join([*lines, tally])
