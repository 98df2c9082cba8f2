"""Matmuls fused with their collectives. Weights are [K, N]: pass `w.T` of one stored as [N, K]."""

import enum
from typing import NamedTuple

from sley import _core
from sley._comm import Communicator
from sley._stream import Stream, handle_of
from sley._types import Array, Arrays
from sley._weights import PackedWeights


class Collective(enum.IntEnum):
    """What a matmul is fused with."""

    ALLREDUCE = 0
    """Every rank receives the sum over ranks."""
    LOCAL = 1
    """Nothing: the matmul alone, on this rank's threads."""
    REDUCE_SCATTER = 2
    """Each rank receives its own rows of the sum."""
    ALLGATHER = 3
    """Each rank gives its own rows of x, and multiplies those of all ranks."""


class Activation(enum.IntEnum):
    NONE = 0
    SWIGLU = 1
    """silu(x @ gate + bias) * (x @ up + up_bias). With no `up`, weights are [K, 2N], gate first."""


class Norm(NamedTuple):
    """What to do to the rows of a result: add `residual`, into `residual_out`, and then RMSNorm."""

    weight: "Array | None" = None
    residual: "Array | None" = None
    residual_out: "Array | None" = None
    epsilon: float = 1e-6
    weight_offset: float = 0.0


class GroupedMatmul:
    """A plan for y[g] = x[g] @ weight[g] + bias[g], followed by `collective`. Peers take no part.

    It keeps its arrays, and reads them in place at each run. Sums run in fp32 and round once, and
    every rank gets the same bits on every run.
    """

    def __init__(
        self,
        comm: Communicator,
        weight: "Arrays | PackedWeights",
        bias: "Arrays | None" = None,
        *,
        collective: Collective = Collective.ALLREDUCE,
        activation: Activation = Activation.NONE,
        up: "Arrays | None" = None,
        up_bias: "Arrays | None" = None,
    ) -> None:
        weights = weight._handle if isinstance(weight, PackedWeights) else weight
        self._handle = _core.plan_create(
            comm._handle, collective, weights, bias, activation, up, up_bias
        )

    def run(
        self,
        y: Arrays,
        x: Arrays,
        rows: "Array | None" = None,
        *,
        split: "Array | None" = None,
        gathered: "Array | None" = None,
        norm: Norm | None = None,
        stream: Stream | None = None,
    ) -> None:
        """`rows` has each group's number of rows; it is needed when groups share one x and one y.

        For a reduce-scatter or an allgather, `split` has each rank's number of rows, by default as
        even as can be, and `gathered` receives all the rows of x.
        """
        _core.plan_run(self._handle, handle_of(stream), y, x, rows, split, gathered, norm)


def matmul(
    comm: Communicator,
    y: Array,
    x: Array,
    weight: "Array | PackedWeights",
    bias: "Array | None" = None,
    *,
    collective: Collective = Collective.ALLREDUCE,
    activation: Activation = Activation.NONE,
    up: "Array | None" = None,
    up_bias: "Array | None" = None,
    split: "Array | None" = None,
    gathered: "Array | None" = None,
    norm: Norm | None = None,
    stream: Stream | None = None,
) -> None:
    """A `GroupedMatmul` of one group, in one call and with no plan to keep."""
    weights = weight._handle if isinstance(weight, PackedWeights) else weight
    options = bias, activation, up, up_bias, split, gathered, norm
    _core.matmul(comm._handle, collective, handle_of(stream), y, x, weights, *options)


def rms_norm(
    comm: Communicator,
    y: Array,
    x: Array,
    norm: Norm | None = None,
    *,
    stream: Stream | None = None,
) -> None:
    """Norm the rows of x into y, on this rank's threads. Peers take no part."""
    _core.rms_norm(comm._handle, handle_of(stream), y, x, norm)


def allreduce_norm(
    comm: Communicator,
    y: Array,
    x: Array,
    norm: Norm | None = None,
    *,
    stream: Stream | None = None,
) -> None:
    """The same for the sum of every rank's x: a collective."""
    _core.allreduce_norm(comm._handle, handle_of(stream), y, x, norm)
