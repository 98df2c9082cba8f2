"""Packed weights, and the operators that take them in place of a tensor."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
from torch import Tensor

import sley
from sley.torch._operator import Keyed, Operator, define, needs_dispatcher, refuse_gradients

P = ParamSpec("P")
R = TypeVar("R")

DTYPES = {
    torch.float32: sley.DType.F32,
    torch.float16: sley.DType.F16,
    torch.bfloat16: sley.DType.BF16,
}


def _plain(tensor: Tensor | None) -> Tensor | None:
    return tensor.resolve_neg() if isinstance(tensor, Tensor) else tensor


class PackedWeights(Keyed, sley.PackedWeights):
    """`sley.PackedWeights` of a tensor [K, N] or [groups, K, N], which the operators take as their
    weight. They are for the CPU, and give no gradients."""

    def __init__(
        self,
        weight: Tensor,
        *,
        format: sley.WeightFormat = "auto",
        block: sley.Block = None,
        scale: Tensor | None = None,
        offset: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if dtype is not None and dtype not in DTYPES:
            raise sley.InvalidArgumentError(f"dtype is {dtype}; it must be fp16, bf16 or fp32")
        sley.PackedWeights.__init__(
            self,
            weight.resolve_neg(),
            format=format,
            block=block,
            scale=_plain(scale),
            offset=_plain(offset),
            dtype=DTYPES[dtype] if dtype else None,
        )
        Keyed.__init__(self)
        self.shape = tuple(weight.shape)


Weight: TypeAlias = Tensor | PackedWeights


class MatmulOperator(Operator[P, R]):
    """Its first arguments are x and a `Weight`. For packed ones it is `torch.ops.sley.NAME_packed`,
    which takes their key and their N."""

    def __init__(self, function: Callable[P, R]) -> None:
        untyped: Any = function
        untyped.__annotations__["weight"] = Tensor  # for the schema
        super().__init__(function)

        def by_key(x: Tensor, key: int, features: int, *others: object) -> Any:
            return untyped(x, Keyed._find(key), *others)

        schema = torch.library.infer_schema(function, mutates_args=())
        schema = schema.replace("Tensor weight", "int key, int features")
        name = f"{function.__name__}_packed"
        self.packed_definition, self.packed_overload = define(name, by_key, schema)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        x, weight, *others = arguments
        if isinstance(weight, Tensor):
            return super().__call__(*arguments, **keywords)
        if not isinstance(weight, PackedWeights):
            raise TypeError(f"weight is a tensor or a sley.torch.PackedWeights, not {type(weight)}")
        refuse_gradients(*arguments)
        if needs_dispatcher(*arguments):
            result: R = self.packed_overload(x, weight._key, weight.shape[-1], *others)
            return result
        return self.function(*arguments, **keywords)

    def shapes(self, fake: Callable[P, R]) -> None:
        super().shapes(fake)
        untyped: Any = fake

        def by_features(x: Tensor, key: int, features: int, *others: object) -> Any:
            return untyped(x, x.new_empty((0, features)), *others)

        self.packed_definition.register_fake(by_features)
