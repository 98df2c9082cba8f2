"""Layers' weights, packed for inference."""

from typing import NamedTuple

from torch import Tensor

import sley
from sley import _core
from sley.distributed._backend import backend_of
from sley.torch._operator import Keyed, Operator, needs_dispatcher, refuse_gradients
from sley.torch._ops import like_rows


class Packing(NamedTuple):
    format: sley.WeightFormat
    block: sley.Block


class Opaque(Keyed):
    """A function from rows to rows of `features`. `text` describes it."""

    def __init__(self, features: int, text: str) -> None:
        super().__init__()
        self.features, self.text = features, text

    def run(self, x: Tensor, *others: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, x: Tensor, *others: Tensor) -> Tensor:
        refuse_gradients(x)
        if needs_dispatcher(x, *others):
            return packed_forward(x, list(others), self._key, self.features)
        return self.run(x, *others)


@Operator
def packed_forward(x: Tensor, others: list[Tensor], key: int, features: int) -> Tensor:
    return Opaque._find(key).run(x, *others)


@packed_forward.shapes
def _(x: Tensor, others: list[Tensor], key: int, features: int) -> Tensor:
    return like_rows(x, features)


class PackedMatmul(Opaque):
    """A grouped matmul on the CPU. `weights` are [K, N] or [groups, K, N].

    With `swiglu` they have 2N columns, the gate's first.
    """

    def __init__(
        self,
        group: str,
        packing: Packing,
        weights: Tensor,
        bias: Tensor | None = None,
        collective: sley.Collective = sley.Collective.LOCAL,
        swiglu: bool = False,
    ) -> None:
        packed = sley.PackedWeights(
            weights, gated=swiglu, format=packing.format, block=packing.block
        )
        text = f"{packed.format} {list(weights.shape)} in {packed.nbytes} bytes"
        super().__init__(weights.shape[-1] // (2 if swiglu else 1), text)
        self._settle = backend_of(group).settled_communicator
        self._plan = sley.GroupedMatmul(
            self._settle(),
            packed,
            None if bias is None else bias.detach().float(),
            collective=collective,
            activation=sley.Activation.SWIGLU if swiglu else sley.Activation.NONE,
        )._handle

    def run(self, x: Tensor, *rows: Tensor) -> Tensor:
        y = like_rows(x, self.features)
        self._settle()
        _core.plan_run(self._plan, None, y, x, rows[0] if rows else None, None, None, None)
        return y


class PackedMLP(Opaque):
    """Two matmuls over the same groups, of which the first has the activation."""

    def __init__(self, first: PackedMatmul, second: PackedMatmul) -> None:
        super().__init__(second.features, f"{first.text}, then {second.text}")
        self._first, self._second = first, second

    def run(self, x: Tensor, *rows: Tensor) -> Tensor:
        return self._second.run(self._first.run(x, *rows), *rows)
