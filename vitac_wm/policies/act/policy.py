"""A trained ACT as a policy, and its folder: one JSON and one safetensors file."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from vitac_wm.episodes import Observation
from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.model import motion
from vitac_wm.model.config import ModelConfig
from vitac_wm.model.hardware import best_device
from vitac_wm.model.weights import load_weights, packed_weights
from vitac_wm.policies.act.chunks import decode_chunks, state_features
from vitac_wm.policies.act.config import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    PolicyConfig,
    policy_folder,
    read_policy_config,
)
from vitac_wm.policies.act.network import ActNetwork
from vitac_wm.rig import Rig

# It gives up past this many times the force or the length of its episodes.
PATIENCE, FORCE_MARGIN_N = 1.25, 5.0


class ActPolicy:
    """Keeps nothing between calls, so one object can serve any number of rollouts."""

    def __init__(self, config: PolicyConfig, network: ActNetwork) -> None:
        self.config, self.network = config, network

    @cached_property
    def identity(self) -> str:
        """A digest of the weights, and of the settings that change what it does."""
        settings = self.config.model_dump_json(include={"executed_steps", "skills"})
        weights = packed_weights(self.network.state_dict())
        return hashlib.sha256(weights + settings.encode()).hexdigest()[:16]

    @property
    def chunk_steps(self) -> int:
        return self.config.executed_steps

    def check_fits(self, rig: Rig) -> None:
        self.config.check_fits(rig)

    def check_fits_model(self, model_config: ModelConfig) -> None:
        self.config.check_fits_model(model_config)

    def act(self, observation: Observation) -> list[Action]:
        return self.act_together([observation])[0]

    @torch.no_grad()
    def act_together(self, observations: Sequence[Observation]) -> list[list[Action]]:
        """A chunk for each observation: an empty one where the task is done, or it gives up."""
        if not observations:
            return []
        skills = [self.config.skill_for(seen.instruction) for seen in observations]
        states = motion.pack([seen.state for seen in observations], motion.STATE)
        features = state_features(states)
        if not np.isfinite(features).all():
            raise VitacError("the policy needs the tool's pose and the gripper's width")
        chunks, past_end = self.network(
            {role: self.tensor(self._pictures(role, observations)) for role in self.config.streams},
            self.tensor(features),
            self.tensor(np.array(skills)),
        )
        executed = chunks[:, : self.config.executed_steps].cpu().numpy()
        targets, widths_m = decode_chunks(states["base_T_tool"], executed)
        done = (past_end[:, 0] > 0).cpu().numpy()
        over = done | self._gives_up(states, [seen.step for seen in observations], skills)
        return [
            [] if ends else self._actions(path, widths.tolist(), joints)
            for ends, path, widths, joints in zip(
                over, targets, widths_m, states["joints"], strict=True
            )
        ]

    def _actions(self, path: np.ndarray, widths_m: list[float], joints: np.ndarray) -> list[Action]:
        """A chunk in joints ends before a pose that the arm cannot reach."""
        if self.config.action_space == "tool_pose":
            return list(map(Action, path, widths_m))
        if not np.isfinite(joints).all():
            raise VitacError("the policy learnt from joint commands, and needs the joint angles")
        actions, tool_T_flange = [], poses.invert(self.config.flange_T_tool.matrix)
        for pose, width_m in zip(path, widths_m, strict=True):
            if (reached := kinematics.inverse(pose @ tool_T_flange, joints)) is None:
                break
            actions.append(Action(pose, width_m, joints := reached))
        return actions

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, device=self.network.queries.device)

    def _pictures(self, role: str, observations: Sequence[Observation]) -> np.ndarray:
        pictures = []
        for seen in observations:
            if role not in seen.images:
                has = ", ".join(seen.images) or "no pictures"
                raise VitacError(f"the policy needs {role}, but the observation has {has}")
            self.config.check_size(role, size_of(seen.images[role]), "the observation")
            pictures.append(fit_image(seen.images[role], self.config.streams[role].size))
        return np.stack(pictures)

    def _gives_up(self, states: np.ndarray, steps: list[int], skills: list[int]) -> np.ndarray:
        """Successes never show a jam, so it would push on. What is unknown compares as false."""
        known = [self.config.skills[skill] for skill in skills]
        usual_n, most_steps = np.array([(s.usual_force_n, s.most_steps) for s in known], float).T
        force_n = np.linalg.norm(states["wrench"][:, :3], axis=1)
        return (force_n > PATIENCE * usual_n + FORCE_MARGIN_N) | (steps > PATIENCE * most_steps)

    def save(self, folder: Path) -> None:
        write_whole(folder / WEIGHTS_FILE, packed_weights(self.network.state_dict()))
        # Last, since it is what makes the folder a policy.
        write_whole(folder / CONFIG_FILE, self.config.model_dump_json(indent=1).encode())


def load_act(policy: str | Path) -> ActPolicy:
    """A folder from `train_policy`, or `pretrained`, on the GPU if there is one."""
    config = read_policy_config(policy)
    network = ActNetwork(config)
    load_weights(network, policy_folder(policy) / WEIGHTS_FILE, CONFIG_FILE)
    return ActPolicy(config, network.to(best_device()).eval())
