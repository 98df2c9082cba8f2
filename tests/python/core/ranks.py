"""Running a function on several ranks, as threads or as processes."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import sley


def on_threads(size, work, **options):
    """What `work(comm)` returns on each rank. It could not end if a call kept the GIL."""
    comms = sley.Communicator.for_threads(size, **{"timeout": 60, "threads": 1, **options})

    def run(comm):
        with comm:
            try:
                return work(comm)
            except BaseException:
                comm.abort()
                raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, comm) for comm in comms]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, sley.AbortedError))
    return [future.result() for future in futures]


def run_script(code, *launcher):
    """What a program prints. It must end well, and with nothing on stderr."""
    command = [*launcher, sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def sley_run(size):
    return sys.executable, "-m", "sley", "run", "-n", str(size)
