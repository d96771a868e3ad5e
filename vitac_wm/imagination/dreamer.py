"""A world model, its judge and a policy, loaded together and checked against the starts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitac_wm.episodes import Episode, PolicyInfo
from vitac_wm.episodes.contact import episode_references
from vitac_wm.imagination.judge import Judge, load_judge, model_label
from vitac_wm.imagination.rollouts import Rollout, Start, imagine_together, start_of
from vitac_wm.imagination.saving import write_imagined
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.world_model import WorldModel
from vitac_wm.policies import load_policy, pause_steps_of, policy_info, typical_pause_steps
from vitac_wm.policies.loading import check_fits, check_policy
from vitac_wm.rollout import Policy

NO_START = "no whole step in the first second"


@dataclass(frozen=True)
class Dreamer:
    label: str  # the model's
    model: WorldModel
    judge: Judge
    policy: Policy
    info: PolicyInfo

    @classmethod
    def load(
        cls,
        model: str | Path,
        policy: str | Path,
        starts: Sequence[Episode],
        beside: "Dreamer | None" = None,
    ) -> "Dreamer":
        """Refuses whatever does not fit, before any rollout. `beside` lends its model and judge."""
        rigs = list({id(episode.rig): episode.rig for episode in starts}.values())
        judge = beside.judge if beside else load_judge(model)
        world = beside.model if beside else load_model(model)
        loaded = load_policy(policy, rigs[0], world.config)
        for rig in rigs[1:]:
            check_policy(str(policy), rig=rig)
            check_fits(loaded, rig, world.config)
        for episode in starts:
            world.config.check_fits(episode.rig, episode.roles, episode.path)
        info = policy_info(policy, rigs[0], policy=loaded)
        return cls(beside.label if beside else model_label(model), world, judge, loaded, info)

    def judgeable(self, starts: Sequence[Episode], left_out: Counter[str]) -> list[Episode]:
        """Those of tasks that the judge knows. With none, that is an error."""
        known = [e for e in starts if e.header.task in self.judge.config.tasks]
        if starts and not known:
            self.judge.check_task(starts[0].header.task)
        left_out += Counter({"of a task that the judge does not know": len(starts) - len(known)})
        return known

    def imagine(
        self, jobs: Sequence[tuple[Start, int]], noise_m: float = 0.0, steer: bool = False
    ) -> list[Rollout]:
        together = self.model, self.judge, self.policy, jobs
        return imagine_together(*together, noise_m=noise_m, steer=steer)

    def save(
        self, folder: Path, rollout: Rollout, start: Start, parent: Episode, key: str | None = None
    ) -> Path:
        pace = {"executed_steps": start.executed_steps, "pause_steps": start.pause_steps}
        return write_imagined(
            folder,
            rollout.steps,
            rollout.verdict,
            parent=parent.header,
            policy=self.info.model_copy(update=pace),
            model=self.label,
            references=episode_references(parent, quiet=True),
            key=key,
        )

    def start(
        self, episode: Episode, executed_steps: int | None = None, pause_s: float | None = None
    ) -> Start | None:
        """By default at the episode's own pace, if this policy ran it. See `start_of` for None."""
        ran = episode.header.policy if self.info.is_same(episode.header.policy) else None
        if pause_s is None:
            pause_steps = typical_pause_steps(episode) if ran else 0
        else:
            pause_steps = pause_steps_of(pause_s, episode.rig)
        executed_steps = executed_steps or (ran or self.info).executed_steps
        start = start_of(episode, self.model.config)
        return start and replace(start, executed_steps=executed_steps, pause_steps=pause_steps)
