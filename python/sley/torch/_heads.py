"""Dealing attention heads out to ranks."""

from typing import NamedTuple

from sley.torch._group import length, share


class Heads(NamedTuple):
    queries: slice
    keys: slice
    """Also the values. Each of them serves the same number of the queries."""
    counts: bool
    """False on a rank that is left with no head. It repeats one, and adds nothing to the result."""


def heads_of(rank: int, size: int, queries: int, keys: int) -> Heads:
    """Ranks get whole key heads. If there are too few, a run of ranks shares each one's queries."""
    served = queries // keys
    if keys >= size:
        own = share(keys, rank, size)
        return Heads(slice(own.start * served, own.stop * served), own, True)
    key, run = next((k, run) for k in range(keys) if rank < (run := share(size, k, keys)).stop)
    part = share(served, rank - run.start, length(run))
    counts = length(part) > 0
    if not counts:
        part = slice(0, 1)
    first = key * served
    return Heads(slice(first + part.start, first + part.stop), slice(key, key + 1), counts)
