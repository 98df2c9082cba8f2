"""Registering a function as an operator."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch._library.effects import EffectType

P = ParamSpec("P")
R = TypeVar("R")
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def needs_dispatcher(*arguments: object) -> bool:
    """Whether anything is watching operators, or a tensor's memory may not hold its values."""
    if torch.compiler.is_compiling():
        return True
    for it in arguments:
        if isinstance(it, torch.Tensor) and (type(it) not in _PLAIN_TYPES or it.is_neg()):
            return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


class Operator(Generic[P, R]):
    """`torch.ops.sley.NAME`. It is declared to have an effect, since the compiler would otherwise
    be free to drop or reorder a collective, and to do so differently on each rank."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.definition = torch.library.custom_op(
            f"sley::{function.__name__}", function, mutates_args=()
        )
        self.overload = getattr(torch.ops.sley, function.__name__).default
        self.definition.register_effect(EffectType.ORDERED)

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
