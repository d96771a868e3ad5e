"""An inspection, laid out for a terminal."""

from collections import defaultdict
from statistics import fmean

from vitac_wm.episodes.header import TopicSummary
from vitac_wm.episodes.inspection import Finding, Inspection


def describe(inspection: Inspection) -> str:
    findings = inspection.episodes
    heads = ("path", "source", "task", "outcome", "steps", "seconds", "state")
    lines = _table([heads, *map(_row, findings)]) if findings else []
    topics: dict[str, list[TopicSummary]] = defaultdict(list)
    for finding in findings:
        for name, seen in finding.timing.items():
            topics[name].append(seen)
    if topics:
        heads = ("topic", "messages", "Hz", "longest gap, ms", "skew, ms", "lost", "")
        lines += [
            "",
            *_table([heads, *(_topic_row(name, topics[name]) for name in sorted(topics))]),
        ]
    problems = [f"{f.path}: {problem}" for f in findings for problem in f.problems]
    problems += [f"{path}: being recorded, so left alone" for path in inspection.recording]
    lines += ["", *problems] if problems else []
    counts = {
        **inspection.outcomes,
        "incomplete": sum(not finding.complete for finding in findings),
        "damaged": inspection.damaged,
    }
    lines += ["", f"{len(findings)} in all: {', '.join(f'{n} {k}' for k, n in counts.items())}"]
    # Names and problems come from files, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _row(finding: Finding) -> tuple[str, ...]:
    state = "problems" if finding.problems else "ok"
    state = "DAMAGED" if finding.damaged else state if finding.complete else "incomplete"
    named = (text or "-" for text in (finding.source, finding.task, finding.outcome))
    return finding.path, *named, _number(finding.steps, 0), _number(finding.duration_s), state


def _topic_row(name: str, seen: list[TopicSummary]) -> tuple[str, ...]:
    """Over several episodes: the mean rate, and the worst gap and skew."""
    rates = [s.rate_hz for s in seen if s.rate_hz]
    gaps_ms = [s.longest_gap_s * 1000 for s in seen if s.longest_gap_s is not None]
    skews_ms = [s.skew_s * 1000 for s in seen if s.skew_s is not None]
    return (
        name,
        str(sum(s.messages for s in seen)),
        _number(fmean(rates) if rates else None),
        _number(max(gaps_ms, default=None)),
        _number(max(skews_ms, key=abs, default=None)),
        str(sum(s.lost for s in seen)),
        "(estimated)" if any(s.lost and s.lost_is_estimate for s in seen) else "",
    )


def _number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
