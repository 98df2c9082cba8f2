"""Every kind of array is taken in place, and misuse raises."""

import array
import ctypes

import numpy as np
import pytest
import sley
from hypothesis import given
from hypothesis import strategies as st
from sley import _core


class OnlyDLPack:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **keywords):
        return self.data.__dlpack__(**keywords)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


@pytest.mark.parametrize(
    "wrap",
    [
        OnlyDLPack,
        OldDLPack,
        memoryview,
        lambda data: (ctypes.c_float * 4).from_buffer(data),
        lambda data: data.reshape([1] * 9 + [4]),
        lambda data: OnlyDLPack(data.reshape([1] * 9 + [4])),
        lambda data: _core.view_at(data.ctypes.data, 4, sley.DType.F32, data),
    ],
)
def test_results_land_in_the_callers_memory(comm, wrap):
    data = np.zeros(4, np.float32)
    comm.allreduce(wrap(data), array.array("f", [1, 2, 3, 4]))
    assert data.tolist() == [1, 2, 3, 4]


def read_only():
    data = np.zeros(4)
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    ("misuse", "kind", "text"),
    [
        (lambda c: c.allreduce([1.0]), TypeError, "dst must be an array"),
        (lambda c: c.allreduce(read_only()), ValueError, "dst is read-only"),
        (lambda c: c.allreduce(OnlyDLPack(read_only())), ValueError, "dst is read-only"),
        (lambda c: c.allreduce(np.zeros(2, complex)), ValueError, "type that Sley lacks"),
        (lambda c: c.allreduce(np.zeros(2, object)), ValueError, "type that Sley lacks"),
        (lambda c: c.allreduce(np.zeros(2, ">f4")), ValueError, "type that Sley lacks"),
        (lambda c: c.allreduce(np.zeros((2, 3)).T), ValueError, "not contiguous"),
        (lambda c: c.allreduce(np.zeros(2), np.zeros(3)), ValueError, "must have 3"),
        (lambda c: c.allreduce(np.zeros(2), np.zeros(2, int)), ValueError, "but src is int64"),
        (lambda c: c.allreduce(np.zeros(2), op="sum"), TypeError, "op must be an integer"),
        (lambda c: c.allreduce(np.zeros(2), op=sley.Op.BOR), ValueError, "or"),
        (lambda c: c.allreduce(np.zeros(2), stream=c), TypeError, "expected a stream"),
        (lambda c: c.broadcast(np.zeros(2), root=1), ValueError, "root"),
        (
            lambda c: c.allgatherv(np.zeros(2), np.zeros(2), [2], offsets=[1]),
            ValueError,
            "has only 2",
        ),
        (lambda c: c.allgatherv(np.zeros(2), np.zeros(2), [1, 1]), ValueError, "one for each"),
        (lambda c: c.allgatherv(np.zeros(2), np.zeros(2), [-2]), ValueError, "counts must be"),
        (lambda c: c.barrier(timeout=float("nan")), ValueError, "timeout"),
        (lambda c: c.duplicate(thread=1), TypeError, "no option called 'thread'"),
        (lambda c: sley.Communicator(b"short", 0, 1), ValueError, "128 bytes"),
    ],
)
def test_misuse_raises_and_leaves_the_communicator_usable(comm, misuse, kind, text):
    with pytest.raises(kind, match=text):
        misuse(comm)
    comm.barrier()


def test_a_cuda_stream_refuses_host_memory(comm):
    assert comm.cuda_device is None
    with pytest.raises((sley.UnsupportedError, sley.InvalidArgumentError), match="CUDA|GPU"):
        comm.allreduce(np.zeros(2), stream=sley.Stream.wrap_cuda(0, 0))


def test_closed_objects_raise(comm):
    stream = sley.Stream()
    stream.close()
    with pytest.raises(sley.InvalidArgumentError, match="stream is closed"):
        comm.barrier(stream=stream)
    comm.close()
    comm.abort()
    with pytest.raises(sley.InvalidArgumentError, match="communicator is closed"):
        comm.barrier()


def test_no_arguments_crash_the_extension():
    """Everything but what joins a job, takes a raw address or opens a group."""
    unsafe = ("view_at", "comm_init", "comm_grow", "group_", "stream_wrap", "comm_attach")
    names = [name for name in dir(_core) if name[0].islower() and not name.startswith(unsafe)]
    junk = [
        None,
        0,
        1,
        -1,
        2**70,
        1e-3,
        "text",
        b"",
        [0],
        [],
        {},
        np.zeros(4, "f"),
        np.zeros((2, 2), "f"),
    ]

    @given(st.lists(st.integers(0, len(junk) - 1), min_size=12, max_size=12))
    def check(picks):
        for name in names:
            with sley.Communicator.for_threads(1, timeout=0.01)[0] as comm:
                arguments = [comm._handle, *(junk[pick] for pick in picks)]
                for count in range(len(arguments)):
                    try:
                        getattr(_core, name)(*arguments[:count])
                    except (sley.Error, TypeError):
                        continue

    check()
