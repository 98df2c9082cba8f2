"""Starting a communicator through PyTorch's store."""

import contextlib
import time
from collections.abc import Sequence
from datetime import timedelta

from torch._C._distributed_c10d import Store

import sley
from sley.distributed._work import BackendError, explain

_LONGEST_NAP = 0.1


def _await_keys(store: Store, keys: list[str], seconds: float) -> None:
    """A rank that gives up erases its key, so who has come is noted on the way, ever less often."""
    began = time.monotonic()
    absent = list(range(len(keys)))
    next_count = _LONGEST_NAP
    while not store.check(keys):
        waited = time.monotonic() - began
        if waited >= min(next_count, seconds):
            absent = [rank for rank in absent if not store.check([keys[rank]])]
            next_count *= 2
        if waited >= seconds:
            raise BackendError(f"sley: ranks {absent} did not join within {seconds:g} s", absent)
        time.sleep(min(0.0002 + waited / 8, _LONGEST_NAP))


def start(
    store: Store,
    rank: int,
    size: int,
    members: Sequence[int],
    timeout: timedelta,
    options: sley.Options,
) -> sley.Communicator:
    """Only the group's members take part.

    Groups' names, and so these keys, are used again once the world has been destroyed. So no rank
    goes on until all have erased theirs.
    """
    keys = [f"sley/{each}" for each in range(size)]

    def allgather(mine: bytes) -> list[bytes]:
        store.set(keys[rank], mine)  # type: ignore[arg-type]
        _await_keys(store, keys, timeout.total_seconds())
        return store.multi_get(keys)

    options = {"timeout": timeout.total_seconds(), **options}
    try:
        try:
            comm = sley.Communicator.from_allgather(allgather, rank, size, **options)
        finally:
            with contextlib.suppress(RuntimeError):  # the store has gone, or cannot erase
                store.delete_key(keys[rank])
        comm.barrier()
    except sley.Error as error:
        raise explain(error, members) from error
    return comm
