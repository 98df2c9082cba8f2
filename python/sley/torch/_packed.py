"""Layers' weights, packed for inference."""

import itertools
import weakref
from collections.abc import Callable

import torch
from torch import Tensor

import sley
from sley import _core
from sley.distributed._backend import backend_of
from sley.torch._operator import Operator, needs_dispatcher
from sley.torch._ops import like_rows

_keys = itertools.count()
_forwards: weakref.WeakValueDictionary[int, "Opaque"] = weakref.WeakValueDictionary()


class Opaque:
    """A function from rows to rows of `features`, whose state the compiler cannot look into."""

    def __init__(self, features: int) -> None:
        self.features, self.key = features, next(_keys)
        _forwards[self.key] = self

    def run(self, x: Tensor, *others: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, x: Tensor, *others: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("a packed layer has no gradients: call it under torch.no_grad()")
        if needs_dispatcher(x, *others):
            return packed_forward(x, list(others), self.key, self.features)
        return self.run(x, *others)

    def __reduce__(self) -> tuple[Callable[..., object], ...]:
        raise TypeError("a packed layer cannot be copied or pickled")


@Operator
def packed_forward(x: Tensor, others: list[Tensor], key: int, features: int) -> Tensor:
    return _forwards[key].run(x, *others)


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
        weights: Tensor,
        bias: Tensor | None = None,
        collective: sley.Collective = sley.Collective.LOCAL,
        swiglu: bool = False,
    ) -> None:
        super().__init__(weights.shape[-1] // (2 if swiglu else 1))
        self._settle = backend_of(group).settled_communicator
        self._plan = sley.GroupedMatmul(
            self._settle(),
            sley.PackedWeights(weights, gated=swiglu),
            None if bias is None else bias.detach().float(),
            collective=collective,
            activation=sley.Activation.SWIGLU if swiglu else sley.Activation.NONE,
        ).handle

    def run(self, x: Tensor, *rows: Tensor) -> Tensor:
        y = like_rows(x, self.features)
        self._settle()
        _core.plan_run(self._plan, None, y, x, rows[0] if rows else None, None, None, None)
        return y
