"""Registering a function as an operator."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, Generic, NoReturn, ParamSpec, Self, TypeVar

import torch
from torch._library.custom_ops import CustomOpDef
from torch._library.effects import EffectType

P = ParamSpec("P")
R = TypeVar("R")
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter

_keys = itertools.count()
_keyed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def needs_dispatcher(*arguments: object) -> bool:
    """Whether anything is watching operators, or a tensor's memory may not hold its values."""
    if torch.compiler.is_compiling():
        return True
    for it in arguments:
        if isinstance(it, torch.Tensor) and (type(it) not in _PLAIN_TYPES or it.is_neg()):
            return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


def refuse_gradients(*arguments: object) -> None:
    if torch.is_grad_enabled():
        for it in arguments:
            if isinstance(it, torch.Tensor) and it.requires_grad:
                raise RuntimeError("packed weights give no gradients: call under torch.no_grad()")


class Keyed:
    """State that the compiler cannot look into, which an operator takes as a number."""

    def __init__(self) -> None:
        self._key = next(_keys)
        _keyed[self._key] = self

    @classmethod
    def _find(cls, key: int) -> Self:
        found: Self = _keyed[key]
        return found

    def __reduce__(self) -> NoReturn:
        raise TypeError("packed weights cannot be copied or pickled")


def define(
    name: str, function: Callable[..., Any], schema: str | None = None
) -> tuple[CustomOpDef, Any]:
    """The definition of `torch.ops.sley.NAME`, and what to call.

    It is declared to have an effect, since the compiler would otherwise be free to drop or reorder
    a collective, and to do so differently on each rank.
    """
    definition = torch.library.custom_op(f"sley::{name}", function, mutates_args=(), schema=schema)
    definition.register_effect(EffectType.ORDERED)
    return definition, getattr(torch.ops.sley, name).default


class Operator(Generic[P, R]):
    """A function as the operator of the same name."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.definition, self.overload = define(function.__name__, function)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        """The dispatcher costs as much as a small matmul, so plain inference goes round it."""
        if torch.is_grad_enabled() or needs_dispatcher(*arguments):
            result: R = self.overload(*arguments, **keywords)
            return result
        return self.function(*arguments, **keywords)

    def shapes(self, fake: Callable[P, R]) -> None:
        self.definition.register_fake(fake)

    def gradients(self, backward: Callable[..., Any]) -> None:
        """`backward` takes the operator's arguments, and then its outputs' gradients."""

        def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.others = {i: it for i, it in enumerate(inputs) if not isinstance(it, torch.Tensor)}
            ctx.save_for_backward(*(None if i in ctx.others else it for i, it in enumerate(inputs)))

        def run(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            # The gradient of a gradient would lack the other ranks' terms.
            if torch.is_grad_enabled():
                raise RuntimeError(f"{self.overload} has no second-order gradients (create_graph)")
            inputs = [ctx.others.get(i, saved) for i, saved in enumerate(ctx.saved_tensors)]
            found = backward(*inputs, *grads)
            return (*found, *[None] * (len(inputs) - len(found)))

        self.definition.register_autograd(run, setup_context=save)
