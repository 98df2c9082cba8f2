"""Keeps torch.compile out of the back end, which it would trace after a graph break.

torch.compiler.disable() would import the compiler, for seconds, and slow down every call.
"""

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

_Code = TypeVar("_Code")
_SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)


def eager(target: _Code) -> _Code:
    """For a function, or all of a class's methods; and for whatever they call."""
    for member in vars(target).values() if isinstance(target, type) else [target]:
        if isinstance(member, FunctionType):
            eval_frame.set_code_exec_strategy(member.__code__, _SKIP)
            member._torchdynamo_disable = True  # type: ignore[attr-defined]
    return target
