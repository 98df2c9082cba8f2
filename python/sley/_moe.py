"""Dispatch and combine: the two ends of a mixture-of-experts layer."""

from sley import _core
from sley._comm import Communicator
from sley._fused import Norm
from sley._stream import Stream, handle_of
from sley._types import Array


class Experts:
    """Which ranks hold which experts. All ranks give the same; peers take no part.

    By default the experts are dealt out in order, in blocks that differ by at most one. Every token
    also goes to the `shared_experts`. `tensor_ranks` consecutive ranks form one holder, each with a
    shard of its experts. `placement`, [holders, slots], names each slot's expert, or -1.
    """

    def __init__(
        self,
        comm: Communicator,
        experts: int,
        *,
        shared_experts: int = 0,
        tensor_ranks: int = 1,
        shared_ranks: int = 0,
        placement: "Array | None" = None,
    ) -> None:
        counts = experts, shared_experts, tensor_ranks, shared_ranks
        self._handle = _core.moe_create(comm._handle, *counts, placement)
        self._rank = comm.rank

    def local(self, rank: int | None = None) -> list[int]:
        """The expert in each slot of `rank`, by default this one; -1 for an empty slot."""
        slots = _core.moe_local_experts(self._handle, self._rank if rank is None else rank)
        return list(memoryview(slots).cast("i"))


class Route:
    """Where the tokens of one batch went. Reuse it: it keeps the memory of its largest batch."""

    def __init__(self, experts: Experts) -> None:
        self._handle = _core.route_create(experts._handle)

    @property
    def rows(self) -> int | None:
        """The rows that this rank gets, or None before a dispatch has filled the route in."""
        rows = _core.route_rows(self._handle)
        return rows if rows >= 0 else None

    def dispatch(
        self,
        rows: "Array | None",
        x: "Array | None",
        ids: "Array | None" = None,
        *,
        counts: "Array | None" = None,
        origins: "Array | None" = None,
        mask: "Array | None" = None,
        int8: bool = False,
        scales: "Array | None" = None,
        stream: Stream | None = None,
    ) -> None:
        """A collective: send each token of x [tokens, width] to its `ids` [tokens, top_k].

        `rows` [capacity, width] receives this rank's tokens in order of local expert, and `counts`
        how many each has: the x and rows of a `GroupedMatmul`. With no `x`, this only fills in the
        route, so that `rows` can be sized; with no `ids`, it follows the route as it is.
        """
        optional = counts, origins, mask, scales
        _core.moe_dispatch(self._handle, handle_of(stream), rows, x, ids, *optional, int8)

    def combine(
        self,
        y: Array,
        rows: Array,
        weights: "Array | None" = None,
        *,
        norm: Norm | None = None,
        stream: Stream | None = None,
    ) -> None:
        """A collective: y[t] sums the rows of token t, times fp32 `weights` [tokens, top_k]."""
        _core.moe_combine(self._handle, handle_of(stream), y, rows, weights, norm)
