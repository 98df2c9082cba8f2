"""Run one model on many ranks: collectives, one-sided windows, and matmuls fused with them.

Calls take NumPy arrays and DLPack tensors without a copy, and release the GIL. Ctrl-C during a wait
aborts the communicator that was waited on. `sley.torch` has layers for PyTorch.
"""

from sley import _core
from sley._comm import Communicator, Info, Peer, unique_id
from sley._errors import (
    AbortedError,
    Error,
    InvalidArgumentError,
    MismatchError,
    OutOfMemoryError,
    PeerError,
    SystemCallError,
    TimedOutError,
    UnsupportedError,
)
from sley._fused import (
    Activation,
    Collective,
    GroupedMatmul,
    Norm,
    allreduce_norm,
    matmul,
    rms_norm,
)
from sley._info import kernel, settings, usable_cpus
from sley._moe import Experts, Route
from sley._post import Post
from sley._stream import Event, Stream, group
from sley._types import Array, Arrays, DType, Op, Options
from sley._weights import Block, PackedWeights, WeightFormat
from sley._window import Compare, Window

# Tracebacks, and pickles, should name the classes as users know them.
for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = __name__

__version__ = _core.version()

__all__ = [
    "AbortedError",
    "Activation",
    "Array",
    "Arrays",
    "Block",
    "Collective",
    "Communicator",
    "Compare",
    "DType",
    "Error",
    "Event",
    "Experts",
    "GroupedMatmul",
    "Info",
    "InvalidArgumentError",
    "MismatchError",
    "Norm",
    "Op",
    "Options",
    "OutOfMemoryError",
    "PackedWeights",
    "Peer",
    "PeerError",
    "Post",
    "Route",
    "Stream",
    "SystemCallError",
    "TimedOutError",
    "UnsupportedError",
    "WeightFormat",
    "Window",
    "allreduce_norm",
    "group",
    "kernel",
    "matmul",
    "rms_norm",
    "settings",
    "unique_id",
    "usable_cpus",
]
