"""Process groups, which operators know by name, and how their ranks share things out."""

from typing import NamedTuple, TypeAlias

import torch
import torch.distributed as dist

import sley
from sley.distributed import communicator

Group: TypeAlias = dist.ProcessGroup | None


class Place(NamedTuple):
    """A rank in a group."""

    group: str
    rank: int
    size: int

    def share(self, count: int) -> slice:
        return share(count, self.rank, self.size)

    def counts(self, count: int) -> list[int]:
        return [length(share(count, rank, self.size)) for rank in range(self.size)]


def share(count: int, rank: int, size: int) -> slice:
    """As even as can be, the larger first: the rule of the library's own splits."""
    each, extra = divmod(count, size)
    return slice(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))


def length(part: slice) -> int:
    return int(part.stop - part.start)


def name_of(group: Group) -> str:
    chosen = dist.group.WORLD if group is None else group
    if chosen is None:
        raise ValueError('call torch.distributed.init_process_group("sley") first')
    return chosen.group_name


def place_in(group: Group | str) -> Place:
    name = group if isinstance(group, str) else name_of(group)
    comm = communicator(name)
    return Place(name, comm.rank, comm.size)


def stream_for(comm: sley.Communicator, tensor: torch.Tensor) -> sley.Stream | None:
    """The current stream of the tensor's GPU, or None on the CPU."""
    if not tensor.is_cuda:
        return None
    device = tensor.device.index
    if comm.cuda_device is None:
        comm.attach_cuda(device)
    return sley.Stream.wrap_cuda(torch.cuda.current_stream(device).cuda_stream, device)
