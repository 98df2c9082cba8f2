"""The modules that `shard` puts into a model, in place of its own. They are for inference."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sley import _core
from sley.distributed._backend import backend_of
from sley.torch import _ops
from sley.torch._group import Place
from sley.torch._moe import PackedExperts
from sley.torch._operator import needs_dispatcher
from sley.torch._packed import Opaque, Packing


class Shard(nn.Module):
    """This rank's part of a matmul, or of a whole MLP."""

    def __init__(self, part: Opaque) -> None:
        super().__init__()
        self._part = part

    def forward(self, x: Tensor) -> Tensor:
        return self._part(x)

    def extra_repr(self) -> str:
        return self._part.text


class RMSNorm(nn.Module):
    """One call in place of PyTorch's eight, which would take longer than a layer's matmuls."""

    def __init__(self, place: Place, weight: nn.Parameter, epsilon: float) -> None:
        super().__init__()
        self.weight, self.variance_epsilon = weight, epsilon
        self._communicator = backend_of(place.group).settled_communicator

    def forward(self, x: Tensor) -> Tensor:
        if needs_dispatcher(x):
            return functional.rms_norm(x, x.shape[-1:], self.weight, self.variance_epsilon)
        x = x.contiguous()
        y = torch.empty_like(x)
        norm = self.weight, None, None, self.variance_epsilon, 0.0
        _core.rms_norm(self._communicator()._handle, None, y, x, norm)
        return y


class SharedTokens(nn.Module):
    """An expert-parallel layer for tokens that all ranks have: each sends off a share of them."""

    def __init__(self, place: Place, packing: Packing, gate_up: Tensor, down: Tensor) -> None:
        super().__init__()
        own = place.share(len(down))
        self._place = place
        self._experts = PackedExperts(place, packing, len(down), gate_up[own], down[own])

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        own = self._place.share(x.shape[0])
        y = self._experts(x[own], ids[own], weights[own])
        return _ops.gather_blocks(y, 0, self._place.counts(x.shape[0]), self._place.group)

    def extra_repr(self) -> str:
        return self._experts.text
