"""Rounds of dream, retrain and test. Each round has a folder, and what is there is not redone."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.dataset import episode_paths
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.agreement import share_with_interval
from vitac_wm.files import Places, listed, locked_folder, write_whole
from vitac_wm.imagination.dreams import DreamSettings, dream
from vitac_wm.imagination.judge import load_judge
from vitac_wm.imagination.rollouts import seed_for
from vitac_wm.policies import policy_info, policy_kind
from vitac_wm.policies.act.config import CONFIG_FILE
from vitac_wm.policies.act.selection import worth_imitating
from vitac_wm.policies.act.training import train_policy
from vitac_wm.progress import say
from vitac_wm.rig import Rig

PLAN_FILE = "rounds.json"
MOST_ROUNDS = 20
TRAINING_STEPS = 2000
TEST_SEEDS = range(900_000, 900_050)

#: (rig, task, policy, seeds, a folder for the trials) to whether each succeeded.
Test = Callable[[Rig, str, str, range, Path], Sequence[bool]]


def improve(
    model: str | Path,
    policy: str | Path,
    data: Places,
    out: str | Path,
    *,
    starts: Places = (),
    rounds: int = 2,
    steps: int = TRAINING_STEPS,
    settings: DreamSettings | None = None,
    twin_test: Test | None = None,
    test_seeds: range = TEST_SEEDS,
    workers: int | None = None,
) -> dict[str, Any]:
    """Each round dreams with the latest policy, and trains it on, on `data` and all dreams so far.

    Dreams start where `starts` do, or else `data`. `twin_test` tests each policy if the rig is a
    twin. On a real rig, the trials that the lab has recorded in a round's folder count.
    """
    out, settings = Path(out), settings or DreamSettings()
    data, starts = listed(data), listed(starts or data)
    if not (1 <= rounds <= MOST_ROUNDS and steps >= 1 and settings.seed >= 0):
        raise VitacError(f"rounds run from 1 to {MOST_ROUNDS}, steps from 1, and the seed from 0")
    if policy_kind(str(policy)) != "act":
        raise VitacError(
            f"rounds retrain an ACT from `vitac policy train`, which {policy} is not; for any "
            "other, use `vitac dream` and `vitac export`"
        )
    if inside := [p for p in (*data, *starts) if out.resolve().is_relative_to(Path(p).resolve())]:
        raise VitacError(f"{out} lies in {inside[0]}, where its trials would become data; move it")
    judge, origins = load_judge(model), open_dataset(*starts)
    demonstrations = worth_imitating(open_dataset(*data), False, False)
    rigs = {e.header.task: e.rig for e in origins if e.header.task in judge.config.tasks}
    if twin_test:
        _check_unseen(test_seeds, [*origins, *demonstrations])
    plan = {
        "version": 1,
        "model": [judge.config.model_digest, judge.config.digest],
        "policy": policy_info(policy, origins[0].rig).identity,
        "data": seed_for(sorted(episode.header.id for episode in demonstrations)),
        "starts": seed_for(sorted(episode.header.id for episode in origins)),
        "steps": steps,
        **asdict(settings),
    }
    out.mkdir(parents=True, exist_ok=True)
    with locked_folder(out, lambda: say(f"Waiting for another `vitac improve` in {out}")):
        _hold_to(plan, out / PLAN_FILE)
        latest, results, dreams = str(policy), [], list[Path]()
        for number in range(rounds + 1):
            folder = out / f"round-{number}"
            if number:
                dreams.append(folder / "dreams")
                if not (folder / "policy" / CONFIG_FILE).exists():
                    say(f"Round {number} of {rounds}")
                    seed = seed_for(settings.seed, number)
                    dream(model, latest, starts, dreams[-1], replace(settings, seed=seed), workers)
                    if not _kept(dreams[-1]):
                        raise VitacError(
                            f"the judge kept no dream of {latest}; start again in another folder, "
                            "with more --tries or starts, or a policy that sometimes succeeds"
                        )
                    # Not `data` whole, which may also hold imagined episodes of any making.
                    train_policy(
                        [*(episode.path for episode in demonstrations), *dreams],
                        folder / "policy",
                        init=latest,
                        dreams=True,
                        model=model,
                        steps=steps,
                        seed=seed,
                    )
                latest = str(folder / "policy")
            tested = _test(latest, rigs, folder / "trials", twin_test, test_seeds)
            kept = _kept(dreams[-1]) if number else 0
            results.append({"round": number, "policy": latest, "dreams": kept} | tested)
    return {"policy": latest, "rounds": results}


def _check_unseen(seeds: range, episodes: Sequence[Episode]) -> None:
    for episode in episodes:
        if (seed := (episode.header.initial_state or {}).get("seed")) in seeds:
            raise VitacError(f"{episode.path} has the test's seed {seed}; give another --test-seed")


def _hold_to(plan: dict[str, Any], path: Path) -> None:
    """Rounds made from other inputs must not pass for these."""
    if not path.exists():
        write_whole(path, json.dumps(plan, indent=1).encode())
        return
    try:
        earlier = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise VitacError(f"{path} is damaged; choose another folder") from None
    if changed := [name for name in plan if earlier.get(name) != plan[name]]:
        raise VitacError(
            f"{path.parent} holds rounds with another {', '.join(changed)}; choose another folder"
        )


def _episodes_in(folder: Path) -> list[Episode]:
    return open_dataset(folder, imagined=True) if folder.exists() and episode_paths(folder) else []


def _kept(dreams: Path) -> int:
    return sum(episode.outcome == "success" for episode in _episodes_in(dreams))


def _test(
    policy: str, rigs: dict[str, Rig], folder: Path, twin_test: Test | None, seeds: range
) -> dict[str, Any]:
    outcomes, to_test, recorded = {}, [], None
    for task, rig in sorted(rigs.items()):
        if rig.arm.driver == "twin" and twin_test:
            outcomes[task] = list(twin_test(rig, task, policy, seeds, folder)) if seeds else []
            continue
        info, recorded = policy_info(policy, rig), recorded or _episodes_in(folder)
        own = [e for e in recorded if e.header.task == task and info.is_same(e.header.policy)]
        real = [e for e in own if e.header.source != "imagined" and e.summary.complete]
        outcomes[task] = [e.outcome == "success" for e in real if e.outcome]
        if not outcomes[task]:
            options = "--task", task, "--policy", policy, "--out", str(folder)
            to_test.append(shlex.join(["vitac", "record", "RIG", *options]))
    pooled = [outcome for of_task in outcomes.values() for outcome in of_task]
    success, interval = share_with_interval(pooled)
    return {
        "trials": len(pooled),
        "success": success,
        "intervals": {"success": interval},
        "tasks": {task: share_with_interval(of_task)[0] for task, of_task in outcomes.items()},
        "to_test": to_test,
    }
