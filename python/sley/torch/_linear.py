"""Linear layers whose weight is split between the ranks of a group."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from sley import Block, Collective, WeightFormat
from sley.torch import _ops
from sley.torch._group import Group, Place, length, place_in
from sley.torch._packed import PackedMatmul, Packing


def own_copy(part: Tensor) -> nn.Parameter:
    """It does not keep the whole that it was cut from alive."""
    copy = part.detach().clone(memory_format=torch.contiguous_format)
    return nn.Parameter(copy, part.requires_grad)


def uniform_shard(place: Place, like: Tensor, fan_in: int, *shape: int) -> nn.Parameter:
    """Drawn as nn.Linear draws. Ranks with one seed get different shards, and stay in step."""
    if like.is_meta:
        return nn.Parameter(like.new_empty(shape))
    seed = int(torch.randint(1 << 62, (), device="cpu")) + place.rank
    bound = 1 / math.sqrt(max(fan_in, 1))
    values = torch.empty(shape, device="cpu")
    values.uniform_(-bound, bound, generator=torch.Generator().manual_seed(seed))
    return nn.Parameter(values.to(like))


class _ParallelLinear(nn.Module):
    """`weight` is this rank's shard, stored as nn.Linear stores it."""

    weight: nn.Parameter | None
    bias: nn.Parameter | None

    def __init__(self, in_features: int, out_features: int, group: Group) -> None:
        super().__init__()
        self.in_features, self.out_features, self._place = (
            in_features,
            out_features,
            place_in(group),
        )
        self._packed: PackedMatmul | None = None

    def _transposed(self) -> Tensor:
        assert self.weight is not None
        return self.weight.T

    def _pack(self, packing: Packing, collective: Collective, bias: Tensor | None) -> Self:
        if self._packed:
            raise ValueError("the layer is packed already")
        self._packed = PackedMatmul(
            self._place.group, packing, self._transposed(), bias, collective
        )
        self.weight = self.bias = None
        return self

    def extra_repr(self) -> str:
        ranks = f"rank {self._place.rank} of {self._place.size}"
        packed = f", {self._packed.text}" if self._packed else ""
        return f"{self.in_features}, {self.out_features}, {ranks}{packed}"


class ColumnParallelLinear(_ParallelLinear):
    """Each rank has a share of the output features, and is given the same input.

    The output is this rank's share, or with `gather_output` the whole.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        gather_output: bool = False,
        group: Group = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, group)
        self._counts = self._place.counts(out_features) if gather_output else None
        like, own = (
            torch.empty(0, device=device, dtype=dtype),
            length(self._place.share(out_features)),
        )
        self.weight = uniform_shard(self._place, like, in_features, own, in_features)
        self.bias = uniform_shard(self._place, like, in_features, own) if bias else None

    @classmethod
    def from_linear(
        cls, linear: nn.Linear, *, gather_output: bool = False, group: Group = None
    ) -> Self:
        """This rank's share of a layer that is the same on all ranks."""
        layer = cls(
            linear.in_features,
            linear.out_features,
            gather_output=gather_output,
            group=group,
            device="meta",
        )
        own = layer._place.share(linear.out_features)
        layer.weight = own_copy(linear.weight[own])
        layer.bias = None if linear.bias is None else own_copy(linear.bias[own])
        return layer

    def pack(self, weights: WeightFormat = "auto", *, block: Block = None) -> Self:
        """For inference on the CPU: replace the parameters by packed weights in that format."""
        return self._pack(Packing(weights, block), Collective.LOCAL, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        group = self._place.group
        y = (
            self._packed(x)
            if self._packed
            else _ops.column_matmul(x, self._transposed(), self.bias, group)
        )
        return _ops.gather_blocks(y, -1, self._counts, group) if self._counts else y


class RowParallelLinear(_ParallelLinear):
    """Each rank is given its share of the input features, and gets the whole output.

    The matmul is fused with its allreduce. The bias is the same on all ranks, and starts at zero.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        group: Group = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, group)
        like, own = (
            torch.empty(0, device=device, dtype=dtype),
            length(self._place.share(in_features)),
        )
        self.weight = uniform_shard(self._place, like, in_features, out_features, own)
        self.bias = nn.Parameter(like.new_zeros(out_features)) if bias else None

    @classmethod
    def from_linear(cls, linear: nn.Linear, *, group: Group = None) -> Self:
        """This rank's share of a layer that is the same on all ranks."""
        layer = cls(linear.in_features, linear.out_features, group=group, device="meta")
        layer.weight = own_copy(linear.weight[:, layer._place.share(linear.in_features)])
        layer.bias = None if linear.bias is None else own_copy(linear.bias)
        return layer

    def pack(self, weights: WeightFormat = "auto", *, block: Block = None) -> Self:
        """For inference on the CPU: replace the parameters by packed weights in that format."""
        bias = self.bias if self._place.rank == 0 else None
        return self._pack(Packing(weights, block), Collective.ALLREDUCE, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self._packed:
            return self._packed(x)
        return _ops.matmul_allreduce(x, self._transposed(), self.bias, self._place.group)
