"""Commands that train and serve a policy."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from vitac_cli.options import Data, PolicyName

app = typer.Typer(name="policy", help="Train a policy, or serve one.", no_args_is_help=True)


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="POLICY", help="The policy's folder to make.")],
    init: Annotated[
        str | None, Option(metavar="POLICY", help="Carry on from this one, or `pretrained`.")
    ] = None,
    touch: Annotated[
        bool | None, Option(help="By default with touch, where the episodes have it.")
    ] = None,
    dreams: Annotated[bool, Option("--dreams", help="Learn from kept dreams too.")] = False,
    rollouts: Annotated[
        bool, Option("--rollouts", help="Learn from successful rollouts too.")
    ] = False,
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help="Learn to act alike on this world model's frames."),
    ] = None,
    steps: Annotated[int | None, Option(help="By default the preset's. Repeats exactly.")] = None,
    minutes: Annotated[float | None, Option(help="A budget in time instead.")] = None,
    preset: Annotated[str | None, Option(help="`tiny`, or by default on a GPU, `base`.")] = None,
    executed_steps: Annotated[
        int | None, Option(help="Steps between two looks; by default 12.")
    ] = None,
    seed: int = 0,
) -> None:
    """Train ACT on successful demonstrations. The same command resumes a stopped run."""
    from vitac_wm.policies.act.training import train_policy

    print(
        train_policy(
            data,
            out,
            init=init,
            touch=touch,
            dreams=dreams,
            rollouts=rollouts,
            model=model,
            steps=steps,
            minutes=minutes,
            seed=seed,
            preset=preset,
            executed_steps=executed_steps,
        )
    )


@app.command()
def serve(
    policy: PolicyName,
    rig: Annotated[str, Option(help="The rig file that it runs on, or `twin`.")] = "twin",
    actions: Annotated[str, Option(metavar="SPACE", help="pose or joints.")] = "pose",
    host: Annotated[
        str, Option(help="Any other than loopback needs VITAC_POLICY_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
) -> None:
    """Serve a policy over openpi's websocket protocol."""
    from vitac_bringup.rigs import load_rig
    from vitac_wm.policies.openpi.server import serve_policy

    serve_policy(policy, load_rig(rig), actions=actions, host=host, port=port)
