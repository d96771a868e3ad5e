"""The processes of one run, as `accelerate launch` started them; by default, this one alone."""

import os
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
# Ten minutes, the default, is too short a wait for one that encodes episodes or saves 2B weights.
PATIENCE = timedelta(hours=6)


@cache
def _accelerator() -> Any:
    from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

    # Sharding is done below, since accelerate's own refuses CPUs, and so could not be tested.
    os.environ.pop("ACCELERATE_USE_FSDP", None)
    handlers = [
        DistributedDataParallelKwargs(find_unused_parameters=True),
        InitProcessGroupKwargs(timeout=PATIENCE),
    ]
    return Accelerator(
        mixed_precision="no", cpu=not torch.cuda.is_available(), kwargs_handlers=handlers
    )


_IS_SHARDED = os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"


def count() -> int:
    """The first call joins the others, and picks this process's GPU."""
    return _accelerator().num_processes if int(os.environ.get("WORLD_SIZE", 1)) > 1 else 1


def rank() -> int:
    return _accelerator().process_index if count() > 1 else 0


def wait() -> None:
    if count() > 1:
        _accelerator().wait_for_everyone()


def leave() -> bool:
    """Ends the shared work. True in the first process, which may then go on alone."""
    is_first = rank() == 0
    if count() > 1:
        wait()
        torch.distributed.destroy_process_group()
        os.environ["WORLD_SIZE"] = "1"
    return is_first


def agreed(value: T) -> T:
    """The first process's value."""
    if count() == 1:
        return value
    from accelerate.utils import broadcast_object_list

    return broadcast_object_list([value])[0]


class _Computing(nn.Module):
    """Lets DDP watch a network whose loss calls it in its own way."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, function: Any, *arguments: Any) -> Tensor:
        return function(*arguments)


def prepare(network: nn.Module) -> nn.Module:
    """Returns `call(loss_of, *arguments)`, whose gradients are the mean over all processes."""
    blocks = getattr(network, "transformer_blocks", None)
    if count() == 1:
        return _Computing(network)
    if not (_IS_SHARDED and blocks):
        return _accelerator().prepare_model(_Computing(network))
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(_accelerator().device.type, (count(),))
    for module in (*blocks, network):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    return _Computing(network)


def whole(tensor: T) -> T:
    """Gathered to the CPU, if it is sharded. Every process must ask."""
    return tensor.full_tensor().cpu() if hasattr(tensor, "full_tensor") else tensor


def for_first(tensor: Any) -> Any:
    """As `whole`, but None in the others, or a host would hold a copy for each of its GPUs."""
    gathered = whole(tensor)
    return gathered if rank() == 0 else None


def laid_out_as(tensor: Tensor, weight: Tensor) -> Tensor:
    """The inverse of `whole`."""
    if not (hasattr(weight, "placements") and tensor.ndim):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, weight.device_mesh, weight.placements)  # type: ignore[attr-defined]
