"""What the judge, an evaluation, dreams and rounds came to, in words and tables."""

from pathlib import Path
from typing import Any

from vitac_wm.evaluation.table import markdown_table

HEADLINES = {
    "real_rate": "Real success",
    "imagined_rate": "Imagined success",
    "agreement": "Agreement",
    "usual_outcome_agreement": "Guessing the usual outcome",
    "false_successes": "False successes",
    "mean_gap": "Mean gap",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "mmrv": "MMRV",
}
_PLAIN_NUMBERS = "pearson", "spearman", "mmrv"
_WRONG = {"success": "false success", "failure": "missed"}

Result = dict[str, Any]
Rows = list[list[str]]


def _number(name: str, value: float) -> str:
    return format(value, ".2f" if name in _PLAIN_NUMBERS else ".0%")


def value_text(figures: Result, name: str) -> str:
    return "" if figures[name] is None else _number(name, figures[name])


def interval_text(figures: Result, name: str) -> str:
    """None where the trials are all alike, since a bootstrap then knows of no doubt."""
    low, high = figures["intervals"].get(name) or (0, 0)
    return "" if low == high else f"{_number(name, low)} to {_number(name, high)}"


def figure_text(figures: Result, name: str) -> str:
    interval = interval_text(figures, name)
    return value_text(figures, name) + (interval and f" ({interval})")


def left_out_text(result: Result) -> str:
    reasons = "; ".join(f"{count} {reason}" for reason, count in result["left_out"].items())
    return reasons and f"Left out: {reasons}."


def caution_text(result: Result) -> str:
    agreement, usual = result["agreement"], result["usual_outcome_agreement"]
    if agreement in (None, 1) or agreement > usual:
        return ""
    return "On these trials, imagination does no better than guessing the usual outcome."


def trial_rows(result: Result) -> Rows:
    """With its heading. The policy has a column only if there are several."""
    several = len({pair["policy"] for pair in result["pairs"]}) > 1
    return [["trial", *["policy"] * several, "real", "rollouts", "imagined", "error"]] + [
        [
            Path(trial["path"]).stem,
            *[trial["policy"]] * several,
            trial["real"] or "",
            "".join(rollout["outcome"][0].upper() for rollout in trial["rollouts"]),
            trial["imagined"],
            _WRONG[trial["imagined"]] if trial["agrees"] is False else "",
        ]
        for trial in result["trials"]
    ]


def pair_rows(result: Result) -> Rows:
    names = "real_rate", "imagined_rate", "agreement", "false_successes"
    return [["policy", "task", "trials", *(HEADLINES[name].lower() for name in names)]] + [
        [pair["policy"], pair["task"], str(pair["count"]), *(figure_text(pair, n) for n in names)]
        for pair in result["pairs"]
    ]


def _table(rows: Rows) -> str:
    return markdown_table(rows[0], rows[1:])


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def evaluation_text(result: Result) -> str:
    lines = [
        f"{label}: {figure_text(result, name)}"
        for name, label in HEADLINES.items()
        if result[name] is not None
    ]
    counts = f"{result['count']} trials, {result['matched']} with a real outcome; 95% intervals:"
    return _paragraphs(
        _table(trial_rows(result)),
        _table(pair_rows(result)) if len(result["pairs"]) > 1 else None,
        "\n".join([counts, *lines]),
        caution_text(result),
        left_out_text(result),
        result["page"] and f"The videos are in {result['page']}",
    )


def judge_text(result: Result) -> str:
    scores = {f"{task}, real": score for task, score in result["held_out_by_task"].items()}
    scores |= {f"all, {kind}": score for kind, score in result["held_out"].items()}
    rows = [
        [name, str(s["episodes"]), f"{s['accuracy']:.1%}", f"{s['false_successes']:.1%}"]
        for name, s in scores.items()
    ]
    return _paragraphs(
        markdown_table(["held-out endings", "episodes", "accuracy", "false successes"], rows),
        f"A success needs {result['threshold']:.0%}. Of the held-out successes, "
        f"{result['plausible_share']:.0%} stay plausible when the model imagines them whole.",
        f"The judge is in {result['model']}",
    )


def dream_text(result: Result) -> str:
    names = "starts", "rollouts", "kept", "failed", "implausible"
    rows = [[task, *(str(of[name]) for name in names)] for task, of in result["tasks"].items()]
    where = (f"The dreams are in {Path(path).parent}" for path in result["paths"][:1])
    return _paragraphs(markdown_table(["task", *names], rows), left_out_text(result), *where)


def rounds_text(result: Result) -> str:
    rows = [
        [
            str(r["round"]),
            r["policy"],
            str(r["dreams"]),
            str(r["trials"]),
            figure_text(r, "success"),
        ]
        for r in result["rounds"]
    ]
    tests = [command for one in result["rounds"] for command in one["to_test"]]
    return _paragraphs(
        markdown_table(["round", "policy", "dreams", "trials", "success"], rows),
        "\n".join(["To test on the rig, run these, and then this command again:", *tests])
        if tests
        else None,
    )
