"""PyTorch's tensors as the dense arrays that a communicator takes."""

from collections.abc import Sequence

import torch
from torch import Tensor

NATIVE_TYPES = frozenset(
    {torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.bool}
    | {torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
    | {torch.float8_e4m3fn, torch.float8_e5m2}
)


def is_packed(tensor: Tensor) -> bool:
    """Whether its memory holds its very elements, in row-major order."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def packed(tensor: Tensor) -> Tensor:
    """The tensor itself if it is packed, or else a copy that is."""
    if is_packed(tensor):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def room_for(tensor: Tensor) -> Tensor:
    """The same for a tensor that is only written."""
    return tensor if is_packed(tensor) else tensor.new_empty(tensor.shape)


def store(tensor: Tensor, result: Tensor) -> None:
    """Complete what packed() or room_for() began."""
    if result is not tensor:
        # The one mode that may write both to a parameter and to an inference tensor.
        with torch.inference_mode():
            tensor.copy_(result.view(tensor.shape))


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([packed(tensor).detach().view(-1) for tensor in tensors])


def store_each(tensors: Sequence[Tensor], result: Tensor) -> None:
    for tensor, block in zip(tensors, result.split(sizes(tensors)), strict=True):
        store(tensor, block)


def sizes(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def native(tensor: Tensor) -> Tensor:
    """A packed tensor in a type that Sley knows: pairs of reals if complex, or else its bytes."""
    if tensor.dtype in NATIVE_TYPES:
        return tensor
    flat = tensor.detach().as_strided([tensor.numel()], [1])
    return torch.view_as_real(flat) if flat.is_complex() else flat.view(torch.uint8)


def native_counts(counts: Sequence[int], like: Tensor) -> list[int]:
    """Counts of elements of `like`, as counts of those of native()."""
    each = 1 if like.dtype in NATIVE_TYPES else 2 if like.is_complex() else like.element_size()
    return [count * each for count in counts]


def apart(source: Tensor, target: Tensor, in_place: int | None = None) -> Tensor:
    """A packed source, copied if it overlaps the target, unless the target starts `in_place` bytes
    after it."""
    distance = target.data_ptr() - source.data_ptr()
    overlaps = -target.nbytes < distance < source.nbytes
    return source.detach().clone() if overlaps and distance != in_place else source
