"""Packed weights."""

import operator
from typing import Literal, TypeAlias, get_args

from sley import _core
from sley._errors import InvalidArgumentError
from sley._types import Array, Arrays, DType

WeightFormat: TypeAlias = Literal["auto", "plain", "lossless", "int8", "int4"]
"""
auto        plain or lossless, whichever is likely to be faster
plain       the values as they are
lossless    bf16 in about 12 bits; results have the bits of plain weights, if oneDNN is not in use
int8, int4  integers q, which stand for q * scale + offset; x is rounded to twice as many bits
"""

Block: TypeAlias = int | Literal["channel"] | None
"""The rows of K that share a scale and an offset in each column: a multiple of 32, which need not
divide K, or all of them. The default is "channel" for int8, and 128 for int4."""

_FORMATS: tuple[WeightFormat, ...] = get_args(WeightFormat)  # in the order of the C API
_PER_CHANNEL = -1


def _format_number(format: WeightFormat) -> int:
    if format not in _FORMATS:
        raise InvalidArgumentError(f"the format {format!r} is not one of {', '.join(_FORMATS)}")
    return _FORMATS.index(format)


def _block_number(block: Block) -> int:
    if block is None:
        return 0
    if block == "channel":
        return _PER_CHANNEL
    if isinstance(block, str) or operator.index(block) <= 0:
        raise InvalidArgumentError(f'block is {block!r}; it must be a multiple of 32, or "channel"')
    return operator.index(block)


class PackedWeights:
    """Weights copied once into the order that the kernels read. Any number of plans may share them.

    For an activation, give either `up`, or `gated` if each weight is [K, 2N].

    For int8 and int4, floating weights are rounded here. With `scale`, the weights are instead the
    integers, one to a byte: for int4, int8 from -8 to 7 or uint8 from 0 to 15. `scale` and `offset`
    are [ceil(K / block), N] for each group, or per channel [N]. `dtype` is the type of x: by
    default that of the floating weights, or else of the scales.
    """

    def __init__(
        self,
        weight: Arrays,
        *,
        up: "Arrays | None" = None,
        gated: bool = False,
        format: WeightFormat = "auto",
        block: Block = None,
        scale: "Arrays | None" = None,
        offset: "Arrays | None" = None,
        up_scale: "Arrays | None" = None,
        up_offset: "Arrays | None" = None,
        dtype: DType | None = None,
    ) -> None:
        numbers = _format_number(format), _block_number(block), dtype or 0
        scales = scale, offset, up_scale, up_offset
        self._handle = _core.weights_pack(weight, up, gated, *numbers, *scales)

    @property
    def groups(self) -> int:
        return _core.weights_info(self._handle)[0]

    @property
    def format(self) -> WeightFormat:
        """The one that they are in, which is never "auto". What would not shrink stays plain."""
        return _FORMATS[_core.weights_info(self._handle)[1]]

    @property
    def nbytes(self) -> int:
        return _core.weights_info(self._handle)[2]

    def unpack(self, dst: Array, group: int = 0) -> None:
        """Write the values that a group stands for into fp32 [K, N], or if gated [K, 2N]."""
        _core.weights_unpack(self._handle, dst, group)

    def __repr__(self) -> str:
        groups = f"{self.groups} group{'s' * (self.groups != 1)}"
        return f"<sley.PackedWeights: {groups}, {self.format}, {self.nbytes} bytes>"
