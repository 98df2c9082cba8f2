"""Starting a communicator through PyTorch's store."""

import contextlib
from datetime import timedelta

import torch.distributed as dist

import sley
from sley.distributed._work import BackendError


class _Exchange:
    """An allgather of bytes, with a key for each rank and round."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._own_keys: list[str] = []

    def __call__(self, mine: bytes) -> list[bytes]:
        keys = [f"sley/{len(self._own_keys)}/{rank}" for rank in range(self._size)]
        self._own_keys.append(keys[self._rank])
        self._store.set(keys[self._rank], mine)  # type: ignore[arg-type]
        try:
            self._store.wait(keys, self._timeout)
        except dist.DistNetworkError:
            raise
        except RuntimeError as error:  # each kind of store has its own type for a timeout
            absent = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
            raise BackendError(
                f"sley: ranks {absent} did not join within {self._timeout.total_seconds():g} s",
                absent,
            ) from error
        return self._store.multi_get(keys)

    def erase(self) -> None:
        """A store may have gone, or be unable to."""
        with contextlib.suppress(RuntimeError):
            for key in self._own_keys:
                self._store.delete_key(key)


def start(
    store: dist.Store, rank: int, size: int, timeout: timedelta, options: sley.Options
) -> sley.Communicator:
    """Only the group's members take part.

    Groups' names, and so these keys, are used again once the world has been destroyed. So no rank
    goes on until all have erased theirs.
    """
    exchange = _Exchange(store, rank, size, timeout)
    options = {"timeout": timeout.total_seconds(), **options}
    try:
        comm = sley.Communicator(exchange(sley.unique_id())[0], rank, size, **options)
    finally:
        exchange.erase()
    comm.barrier()
    return comm
