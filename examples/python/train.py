"""Training on Sley: parallel layers, a sub-group, and DDP that loses a rank and goes on.

$ torchrun --nproc-per-node 3 train.py
"""

import gc
import os

import sley.distributed
import torch
import torch.distributed as dist
from sley.torch import ColumnParallelLinear, RowParallelLinear
from torch import nn

DOOMED = 2  # the last of the three ranks


def tensor_parallel() -> None:
    x = torch.ones(2, 256, requires_grad=True)
    mlp = nn.Sequential(ColumnParallelLinear(256, 1024), nn.GELU(), RowParallelLinear(1024, 256))
    mlp(x).sum().backward()  # one fused matmul and allreduce in each direction

    assert x.grad is not None
    first = x.grad.clone()
    dist.broadcast(first, 0)
    assert torch.equal(x.grad, first)


def in_a_pair() -> None:
    group = dist.new_group([0, 1], pg_options={"threads": 4})  # any of sley.Options
    if isinstance(group, dist.ProcessGroup):  # on its members
        comm = sley.distributed.communicator(group)  # or a group's name; by default the world
        assert comm.size == 2
        comm.barrier()
        dist.destroy_process_group(group)


def train(module: nn.Module) -> None:
    module.zero_grad()
    model = nn.parallel.DistributedDataParallel(module)
    loss = model(torch.ones(4)).sum()
    if dist.get_rank() == DOOMED:
        os._exit(0)  # which, to its peers, is a crash
    loss.backward()


def lose_a_rank() -> None:
    module = nn.Linear(4, 4)
    try:
        train(module)
    except RuntimeError:
        try:
            sley.distributed.communicator().check()
        except sley.Error as error:
            dist.shrink_group(list(error.ranks))
        else:
            raise
    gc.collect()  # the old wrapper, whose hooks are still on the parameters
    train(module)
    assert dist.get_world_size() == 2
    torch.testing.assert_close(module.weight.grad, torch.ones(4, 4))
    print(f"rank {dist.get_rank()}: trained on without the last rank")


dist.init_process_group("sley")
tensor_parallel()
in_a_pair()
lose_a_rank()
dist.destroy_process_group()
