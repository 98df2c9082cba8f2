"""The back end for PyTorch 2.12 and 2.13, where Python can only stand in for the whole group."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

import sley
from sley.distributed._eager import eager
from sley.distributed._operations import Operations


def _by_default(method: Callable[..., Any], count: int, options: Callable[[], object]) -> Any:
    """Callers reach the method directly, and may leave out the options that follow `count`."""

    @eager
    @functools.wraps(method)
    def call(self: Operations, *arguments: object, **keywords: object) -> Any:
        if len(arguments) == count and not keywords:
            return method(self, *arguments, options())
        return method(self, *arguments, **keywords)

    return call


class Group(Operations, dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, comm: sley.Communicator, members: Sequence[int]) -> None:
        dist.ProcessGroup.__init__(self, comm.rank, comm.size)  # type: ignore[call-arg]
        self.adopt(comm, members)
        self._name = self._description = ""

    allreduce = _by_default(Operations.allreduce, 1, c10d.AllreduceOptions)
    broadcast = _by_default(Operations.broadcast, 1, c10d.BroadcastOptions)
    allgather = _by_default(Operations.allgather, 2, c10d.AllgatherOptions)
    barrier = _by_default(Operations.barrier, 0, c10d.BarrierOptions)

    _allgather_base: Any = Operations.all_gather_single
    allgather_into_tensor_coalesced: Any = Operations.all_gather_single_coalesced
    _reduce_scatter_base: Any = Operations.reduce_scatter_single
    reduce_scatter_tensor_coalesced: Any = Operations.reduce_scatter_single_coalesced
    alltoall_base: Any = Operations.all_to_all_single
    _start_coalescing: Any = Operations.start_coalescing
    _end_coalescing: Any = Operations.end_coalescing

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
