"""Run a test's body on several ranks, forked so that PyTorch is imported once."""

import functools
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

LIMIT_SECONDS = 300


def _rank_main(body, rank, size, folder, backend, timeout, results):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        dist.init_process_group(
            backend, f"file://{folder}/store", timedelta(seconds=timeout), size, rank
        )
        outcome = True, body(rank, size)
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException:
        outcome = False, traceback.format_exc()
    results.send(outcome)


def run(body, size, *, backend="sley", timeout=LIMIT_SECONDS / 2):
    """Each rank's result of `body(rank, size)`; None for one that called die()."""
    context = multiprocessing.get_context("fork")
    deadline = time.monotonic() + LIMIT_SECONDS
    processes, pipes = [], []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(size):
                pipe, results = context.Pipe(duplex=False)
                arguments = body, rank, size, folder, backend, timeout, results
                processes.append(context.Process(target=_rank_main, args=arguments))
                processes[-1].start()
                results.close()
                pipes.append(pipe)
            outcomes = [_outcome(*each, deadline) for each in zip(processes, pipes, strict=True)]
        finally:
            for process in processes:
                process.kill()
                process.join()
    failures = [f"rank {rank}: {text}" for rank, (ok, text) in enumerate(outcomes) if not ok]
    assert not failures, "\n".join(failures)
    return [result for _, result in outcomes]


def _outcome(process, pipe, deadline):
    if not pipe.poll(max(0, deadline - time.monotonic())):
        return False, "still running"
    try:
        return pipe.recv()
    except EOFError:
        process.join()
        killed = process.exitcode == -signal.SIGKILL
        return (True, None) if killed else (False, f"ended with {process.exitcode}")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def on_ranks(size, **options):
    """Make a test of `body(rank, size)`."""

    def decorate(body):
        @functools.wraps(body)
        def test():
            run(body, size, **options)

        del test.__wrapped__  # or pytest would take the body's arguments for fixtures
        return test

    return decorate
