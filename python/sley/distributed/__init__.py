"""The `torch.distributed` back end named "sley". PyTorch finds it without an import."""

import torch.distributed as dist

from sley import Communicator
from sley._registration import register
from sley.distributed._backend import backend_of
from sley.distributed._work import BackendError

__all__ = ["BackendError", "communicator", "register"]


def communicator(group: dist.ProcessGroup | str | None = None) -> Communicator:
    """The communicator of a process group, given as itself or by name; by default the world's.

    This first lets the group's asynchronous collectives end, so that a call on the result comes
    after them on every rank. Ask again for each use, which is cheap. The group owns the result.
    """
    return backend_of(group).settled_communicator()
