"""A mixture of experts, each of which lives on one rank."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

import sley
from sley.distributed import communicator
from sley.torch._group import Group, Place, length, place_in
from sley.torch._linear import own_copy, uniform_shard
from sley.torch._operator import Operator
from sley.torch._packed import Opaque, PackedMatmul, PackedMLP, Packing

# From the rows that a rank gets, and how many each of its experts has, to their results.
Experts = Callable[[Tensor, Tensor], Tensor]


class _Router:
    """The dispatches and combines of one batch at a time."""

    def __init__(self, place: Place, experts: int) -> None:
        placement = sley.Experts(communicator(place.group), experts)
        self._group, self._own = place.group, length(place.share(experts))
        self._counts = torch.empty(len(placement.local()), dtype=torch.int64, device="cpu")
        self._route = sley.Route(placement)

    @property
    def route(self) -> sley.Route:
        communicator(self._group)  # which lets the group's earlier work end
        return self._route

    def plan(self, ids: Tensor) -> Tensor:
        """The number of rows that each of this rank's experts will get."""
        self.route.dispatch(None, None, ids, counts=self._counts)
        self._tokens = len(ids)
        return self._counts[: self._own]

    def dispatch(self, x: Tensor, origins: Tensor | None = None) -> Tensor:
        rows = x.new_empty((self._route.rows or 0, x.shape[1]))
        self.route.dispatch(rows, x.contiguous(), origins=origins)
        return rows

    def combine(self, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        y = rows.new_empty((self._tokens, rows.shape[1]))
        self.route.combine(y, rows.contiguous(), weights)
        return y

    @contextlib.contextmanager
    def refusing_on_error(self) -> Iterator[None]:
        """Around the experts. A rank that got no rows finds no fault, and waits in the combine."""
        try:
            yield
        except RuntimeError as error:
            communicator(self._group).refuse(str(error))
            raise

    def run(self, experts: Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        counts = self.plan(ids)
        rows = self.dispatch(x)
        with self.refusing_on_error():
            results = experts(rows, counts) if len(rows) else rows
        return self.combine(results, weights.float())


class _Dispatch(torch.autograd.Function):
    """Its gradient is a combine with no weights, and the other way round."""

    @staticmethod
    def forward(ctx: Any, router: _Router, x: Tensor, origins: Tensor | None) -> Tensor:
        ctx.router = router
        return router.dispatch(x, origins)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, _Combine.apply(ctx.router, grads[0]), None


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, router: _Router, rows: Tensor) -> Tensor:
        ctx.router = router
        return router.combine(rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, _Dispatch.apply(ctx.router, grads[0], None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _with_gradients(
    place: Place,
    experts: int,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
) -> Tensor:
    """The route is a new one, since it must last until the backward pass."""
    router = _Router(place, experts)
    counts = router.plan(ids).tolist()
    origins = torch.empty((sum(counts), 3), dtype=torch.int32, device="cpu")
    # Weights travel with their tokens, so every rank's backward pass has the same two collectives.
    both = torch.cat([x, weights.to(x.dtype)], 1)
    arrived = _Dispatch.apply(router, both, origins)
    rows, scales = arrived.split([x.shape[1], weights.shape[1]], 1)
    # The empty part ties the result to the parameters, so a rank with no expert has a backward too.
    results = [rows[:0] + gate_up[:0].sum() + down[:0].sum()]
    with router.refusing_on_error():
        for part, first, second in zip(rows.split(counts or [0]), gate_up, down, strict=False):
            gate, up = functional.linear(part, first).chunk(2, 1)
            results.append(functional.linear(functional.silu(gate) * up, second))
        scaled = torch.cat(results) * scales.gather(1, origins[:, 2:].long())
    y: Tensor = _Combine.apply(router, scaled)
    return y


@Operator
def moe(
    x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, experts: int, group: str
) -> Tensor:
    """The whole layer, for inference: how many rows a rank gets stays inside it."""

    def apply(rows: Tensor, counts: Tensor) -> Tensor:
        comm, local = communicator(group), sley.Collective.LOCAL
        hidden = rows.new_empty((len(rows), down.shape[2]))
        swiglu = sley.Activation.SWIGLU
        first = sley.GroupedMatmul(comm, gate_up.mT, collective=local, activation=swiglu)
        first.run(hidden, rows, counts)
        sley.GroupedMatmul(comm, down.mT, collective=local).run(rows, hidden, counts)
        return rows

    return _Router(place_in(group), experts).run(apply, x, ids, weights)


@moe.shapes
def _(
    x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, experts: int, group: str
) -> Tensor:
    return x.new_empty(x.shape)


class PackedExperts(Opaque):
    """The whole layer over packed weights. Its inputs are x, ids and weights."""

    def __init__(
        self, place: Place, packing: Packing, experts: int, gate_up: Tensor, down: Tensor
    ) -> None:
        first = PackedMatmul(place.group, packing, gate_up.mT, swiglu=True) if len(down) else None
        self._experts = first and PackedMLP(first, PackedMatmul(place.group, packing, down.mT))
        super().__init__(down.shape[1], self._experts.text if self._experts else "no weights")
        self._router = _Router(place, experts)

    def _apply(self, rows: Tensor, counts: Tensor) -> Tensor:
        assert self._experts  # or no rows would have come
        return self._experts.run(rows, counts)

    def run(self, x: Tensor, *others: Tensor) -> Tensor:
        return self._router.run(self._apply, x, *others)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2) if tensor.ndim > 1 else tensor[None]


class ExpertParallelMoE(nn.Module):
    """SwiGLU experts on the CPU, dealt out to the ranks in order. Each rank brings its own tokens.

    `gate_up` [local experts, 2 * hidden_features, features], with the gates first, and `down`
    [local experts, features, hidden_features] hold the experts `local_experts`. It has gradients;
    `torch.compile` takes it whole only without them.
    """

    gate_up: nn.Parameter | None
    down: nn.Parameter | None

    def __init__(
        self,
        experts: int,
        features: int,
        hidden_features: int,
        *,
        group: Group = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.experts, self._place = experts, place_in(group)
        self.local_experts = range(experts)[self._place.share(experts)]
        like, own = torch.empty(0, device=device, dtype=dtype), len(self.local_experts)
        self.gate_up = uniform_shard(
            self._place, like, features, own, 2 * hidden_features, features
        )
        self.down = uniform_shard(
            self._place, like, hidden_features, own, features, hidden_features
        )
        self._packed: PackedExperts | None = None

    @classmethod
    def from_weights(cls, gate_up: Tensor, down: Tensor, *, group: Group = None) -> Self:
        """This rank's share of the weights of all the experts."""
        layer = cls(*down.shape, group=group, device="meta")
        own = layer._place.share(len(down))
        layer.gate_up, layer.down = own_copy(gate_up[own]), own_copy(down[own])
        return layer

    def pack(self, weights: sley.WeightFormat = "auto", *, block: sley.Block = None) -> Self:
        """For inference: replace the parameters by packed weights in that format."""
        if self.gate_up is None or self.down is None:
            raise ValueError("the layer is packed already")
        packing = Packing(weights, block)
        self._packed = PackedExperts(self._place, packing, self.experts, self.gate_up, self.down)
        self.gate_up = self.down = None
        return self

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """For each token of x [..., features], the sum of its experts' results times `weights`.

        `ids` and `weights` are [..., top_k]; an id of -1 chooses none. A collective.
        """
        inputs = _as_rows(x), _as_rows(ids), _as_rows(weights)
        if self._packed:
            return self._packed(*inputs).view(x.shape)
        assert self.gate_up is not None and self.down is not None
        if torch.is_grad_enabled():
            y: Tensor = _with_gradients(self._place, self.experts, *inputs, self.gate_up, self.down)
        else:
            y = moe(*inputs, self.gate_up, self.down, self.experts, self._place.group)
        return y.view(x.shape)

    def extra_repr(self) -> str:
        own, packed = self.local_experts, f", {self._packed.text}" if self._packed else ""
        return f"experts {own.start}:{own.stop} of {self.experts}{packed}"
