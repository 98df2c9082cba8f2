"""What calls take. The enums have the numbers of the C API."""

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict

if TYPE_CHECKING:
    from typing_extensions import Buffer


class SupportsDLPack(Protocol):
    def __dlpack__(self, /) -> Any: ...


Array: TypeAlias = "Buffer | SupportsDLPack"
"""A NumPy array, a PyTorch tensor, or anything else with a buffer or DLPack. Never copied."""

Arrays: TypeAlias = "Array | Sequence[Array | None]"
"""One array, or a list or tuple with one for each group. Weights and biases may also be stacked."""


class DType(enum.IntEnum):
    F32 = 1
    F16 = 2
    BF16 = 3
    F64 = 4
    I8 = 5
    I16 = 6
    I32 = 7
    I64 = 8
    U8 = 9
    U16 = 10
    U32 = 11
    U64 = 12
    BOOL = 13
    F8E4M3 = 14
    F8E5M2 = 15


class Op(enum.IntEnum):
    """How a reduction combines elements."""

    SUM = 0
    PROD = 1
    MIN = 2
    MAX = 3
    AVG = 4
    BAND = 5
    BOR = 6
    BXOR = 7


class Options(TypedDict, total=False):
    """The keywords of the calls that make a communicator. None means the default."""

    timeout: float | None
    """Seconds that start-up, or any one wait for a peer, may last. Default: SLEY_TIMEOUT."""
    threads: int | None
    """Threads that compute for this rank. Default: SLEY_THREADS, or its share of the CPUs."""
    name: str | None
    share: bool | None
    """For a child: use the parent's threads and scratch memory."""
    bind: bool | None
    """Confine the rank to its share of the CPUs. Default: SLEY_BIND."""
    check_pointers: bool | None
    staging_bytes: int | None
    queue_bytes: int | None
