"""PyTorch's own calls over the back end that the command line names. A task is one of:

    allreduce BYTES PLACE       dist.all_reduce of fp32, back to back
    ddp WIDTH LAYERS ROWS PLACE a step of an MLP under DistributedDataParallel, with SGD

PLACE is "pinned" to the rank's core, or "free" on both, which Gloo's helper threads may prefer.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch_worker import serve, time_calls

BOTH_CORES = os.sched_getaffinity(0)


@functools.cache
def own_core() -> set[int]:
    return os.sched_getaffinity(0)


def move_threads(cpus: set[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cpus)


def _allreduce(size: int) -> tuple[Callable[[], object], torch.Tensor]:
    """The timed calls sum zeros, which stay finite."""
    result = torch.arange(size // 4, dtype=torch.float32) % 1021 + dist.get_rank()
    dist.all_reduce(result)
    return functools.partial(dist.all_reduce, torch.zeros_like(result)), result


def _ddp(width: int, layers: int, rows: int) -> tuple[Callable[[], object], torch.Tensor]:
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(layers)]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*blocks))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(1 + dist.get_rank())
    inputs, targets = torch.randn(2, rows, width)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, torch.stack([step() for _ in range(3)])


class Task:
    @torch.inference_mode(False)
    def __init__(self, words: list[str]) -> None:
        kind, *numbers, place = words
        self.cpus = {"pinned": own_core(), "free": BOTH_CORES}[place]
        makers: dict[str, Callable[..., tuple[Callable[[], object], torch.Tensor]]] = {
            "allreduce": _allreduce,
            "ddp": _ddp,
        }
        self.call, self.result = makers[kind](*map(int, numbers))
        self.note = place

    @torch.inference_mode(False)
    def seconds(self, warmups: int, calls: int) -> float:
        move_threads(self.cpus)
        return time_calls(self.call, warmups, calls)


if __name__ == "__main__":
    backend, *package_folder = sys.argv[1:]
    if package_folder:
        sys.path[:0] = package_folder
        import sley.distributed

        sley.distributed.register()
    serve(Task, backend)
