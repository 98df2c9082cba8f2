"""Lets lazily negated and conjugated tensors reach the back end as they are.

The dispatcher would hand it resolved copies, and since the schemas of PyTorch's collectives do not
say what they write, the results would be lost with the copies.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._pytree import tree_map_only

from sley.distributed._operations import find_backend

_KEYS = DispatchKey.Negative, DispatchKey.Conjugate


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg()


def _dispatch(operator: Any, position: int, keys: DispatchKeySet, *arguments: Any) -> Any:
    """`position` is that of the group. Other back ends go on getting copies."""
    if not find_backend(dist.ProcessGroup.unbox(arguments[position])):
        arguments = tree_map_only(torch.Tensor, _resolved, arguments)
    return operator.redispatch(functools.reduce(DispatchKeySet.remove, _KEYS, keys), *arguments)


@functools.cache
def install() -> torch.library.Library:
    """The kernels last as long as the result, which the cache keeps."""
    library = torch.library.Library("c10d", "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        if not name.startswith("c10d::") or "." in name:
            continue
        operator = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default
        names = [argument.name for argument in operator._schema.arguments]
        for key in _KEYS if "process_group" in names else ():
            kernel = functools.partial(_dispatch, operator, names.index("process_group"))
            library.impl(operator, kernel, key.name, with_keyset=True)
    return library
