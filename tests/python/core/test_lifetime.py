"""Streams, threads, signals, forks and the end of the interpreter."""

import threading
import weakref

import numpy as np
import pytest
import sley
from ranks import run_script, sley_run


def test_queued_work_keeps_its_arrays_only_until_it_ends(pair):
    with sley.Stream() as stream:
        source, result = np.ones(1 << 16), np.empty(1 << 16)
        watched = weakref.ref(source)
        pair[0].allreduce(result, source, stream=stream)
        event = stream.record()
        del source
        assert not stream.wait(0.01) and not event.test() and watched() is not None
        pair[1].allreduce(np.ones(1 << 16))
        assert event.wait() and watched() is None
        assert (result == 2).all() and stream.record().wait()


def test_a_bytearray_cannot_move_under_queued_work(pair):
    with sley.Stream() as stream:
        data = bytearray(4)
        with sley.group():
            pair[0].recv(data, 1, stream=stream)
        with pytest.raises(BufferError):
            data.extend(bytes(1000))
        pair[1].send(b"sley", 0)
        stream.wait()
        data.extend(b"!")
        assert data == b"sley!"


def test_a_callback_that_raises_cancels_later_work():
    seen = []
    with sley.Stream() as stream:
        stream.call(lambda _: 1 / 0)
        stream.call(seen.append)
        with pytest.raises(sley.AbortedError, match="ZeroDivisionError"):
            stream.wait()
        stream.call(seen.append)
        stream.wait()
    assert seen == [True, False]


def test_work_outlives_a_stream_that_its_own_callback_closes(pair):
    stream, ready, done = sley.Stream(), threading.Event(), threading.Event()
    stream.call(lambda _: (ready.wait(), stream.close()))
    pair[0].allreduce(np.ones(1 << 20), stream=stream)
    stream.call(lambda _: done.set())
    ready.set()
    data = np.ones(1 << 20)
    pair[1].allreduce(data)
    assert done.wait(60) and (data == 2).all()


def test_a_second_thread_may_abort_or_close_but_not_call(pair):
    errors = []

    def wait():
        try:
            pair[0].barrier()
        except sley.Error as error:
            errors.append(error)

    thread = threading.Thread(target=wait)
    thread.start()
    while pair[0].info().operations == 0:
        thread.join(0.001)
    with pytest.raises(sley.InvalidArgumentError, match="another thread"):
        pair[0].barrier()
    pair[0].close()
    pair[0].abort()
    thread.join()
    assert [type(error) for error in errors] == [sley.AbortedError]


def test_ctrl_c_ends_every_kind_of_wait():
    printed = run_script("""
        import os, signal, threading, sley

        def in_group(comm):
            with sley.group():
                comm.barrier()

        def queued(comm):
            comm.barrier(stream=stream)
            return stream

        waits = {
            "start-up": lambda comm: sley.Communicator(sley.unique_id(), 0, 2),
            "barrier": lambda comm: comm.barrier(),
            "recv": lambda comm: comm.recv(bytearray(1), 1),
            "split": lambda comm: comm.split(0),
            "group": in_group,
            "stream": lambda comm: queued(comm).wait(),
            "timed": lambda comm: queued(comm).wait(1000),
            "event": lambda comm: queued(comm).record().wait(),
            "close": lambda comm: (queued(comm), comm.close()),
        }
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for name, wait in waits.items():
            comm, absent = sley.Communicator.for_threads(2, timeout=1000)
            stream = sley.Stream()
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait(comm)
            except KeyboardInterrupt:
                print(name)
            try:
                stream.wait()
            except sley.AbortedError:
                pass
    """)
    assert printed.split() == "start-up barrier recv split group stream timed event close".split()  # noqa: SIM905


def test_a_signal_handler_that_returns_does_no_harm():
    run_script("""
        import signal, sley
        first, second = sley.Communicator.for_threads(2)
        signal.signal(signal.SIGALRM, lambda *_: second.send(b"x", 0))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        first.recv(bytearray(1), 1)
    """)


def test_a_forked_child_leaves_its_parents_objects_alone():
    printed = run_script("""
        import os, sys, warnings, sley
        warnings.simplefilter("ignore", DeprecationWarning)
        first, second = sley.Communicator.for_threads(2)
        stream = sley.Stream()
        first.barrier(stream=stream)
        if os.fork() == 0:
            try:
                second.barrier()
            except sley.InvalidArgumentError as error:
                print(error)
            sley.Communicator.for_threads(1)[0].barrier()
            sys.exit()
        assert os.wait()[1] == 0
        second.barrier()
        assert stream.wait()
    """)
    assert "forked" in printed


def test_exit_waits_neither_for_a_stuck_stream_nor_for_a_daemon_thread():
    printed = run_script("""
        import os, threading
        os.environ["SLEY_LOG"] = "off"
        import sley
        sley._stream._EXIT_GRACE_SECONDS = 0.1
        queued, _, blocked, __ = [c for _ in "ab" for c in sley.Communicator.for_threads(2)]
        stream = sley.Stream()
        queued.barrier(stream=stream)
        stream.call(print)
        threading.Thread(target=blocked.barrier, daemon=True).start()
    """)
    assert printed == "True\n"


def test_processes_under_the_launcher_learn_who_died():
    printed = run_script(
        """
        import array, os, sley
        comm = sley.Communicator.from_env()
        data = array.array("i", [comm.rank + 1])
        comm.allreduce(data)
        if comm.rank == 1:
            os._exit(0)
        try:
            comm.barrier()
        except sley.PeerError as error:
            print(data[0], error.ranks)
        """,
        *sley_run(2),
    )
    assert printed == "3 (1,)\n"
