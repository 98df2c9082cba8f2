"""What every comparison stands on: it builds workers, starts them, and ends them afterwards."""

import contextlib
import functools
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from compare import BenchError, machine
from compare.hosts import FIRST_ADDRESS, INTERFACE, Hosts
from compare.jobs import Job
from compare.peers import Mpi, Peers

ROOT = Path(__file__).resolve().parents[2]
WORKERS = ROOT / "bench/workers"
BUILD = ROOT / "build/compare"
FIRST_PORT = 20000  # of the test hosts, where nothing else listens

# A command, and the variables that it gets besides the usual ones.
Process = tuple[Sequence[str | Path], dict[str, str]]


def run(*command: str | Path) -> str:
    """Return what it printed on standard output."""
    try:
        done = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        raise BenchError(f"{command[0]} is needed, and is not on the PATH") from error
    except subprocess.CalledProcessError as error:
        output = error.stdout + error.stderr
        raise BenchError(f"{shlex.join(map(str, command))} failed:\n{output}") from error
    return done.stdout


@functools.cache
def _build_sley(library: str = "sley") -> Path:
    """Build a library alone, in release mode, and return the file."""
    options = ["CMAKE_BUILD_TYPE=Release", "SLEY_BUILD_TOOLS=OFF", "SLEY_BUILD_CANN=ON"]
    run("cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *(f"-D{option}" for option in options))
    run("cmake", "--build", BUILD, "--target", library)
    return BUILD / f"lib/lib{library}.so"


@functools.cache
def _compile(
    name: str, sources: tuple[str, ...], headers: tuple[Path, ...], libraries: tuple[Path, ...]
) -> Path:
    program = BUILD / "workers" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    run(
        *shlex.split(os.environ.get("CC", "cc")),
        *["-std=c11", "-D_GNU_SOURCE", "-O3", "-pthread", "-Wall", "-Wextra", "-o", str(program)],
        *(f"-isystem{folder}" for folder in headers),
        *(WORKERS / source for source in ("worker.c", *sources)),
        *libraries,
        *(f"-Wl,-rpath,{library.parent}" for library in libraries),
        # A peer finds its own dependencies at run time; they may be newer than the linker's.
        "-Wl,--allow-shlib-undefined",
    )
    return program


@functools.cache
def _loopback_only() -> list[str]:
    """Words to put before an MPI launcher, which would otherwise listen on every interface.
    Empty where the system allows no network namespace."""
    script = str(Path(__file__).with_name("loopback.py"))
    words = ["unshare", "--net", "--map-root-user", sys.executable, "-I", script]
    try:
        run(*words, "true")
    except BenchError:
        return []
    return words


class Bench(contextlib.ExitStack):
    """Two cores, the peers, and a scratch folder that is the workers' current directory."""

    def __init__(self, peers: Peers) -> None:
        super().__init__()
        self.peers = peers
        self.cpus = machine.two_cores()
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sley-bench-")))
        self._numbers = itertools.count()
        self._variables = {
            name: text for name, text in os.environ.items() if not name.startswith("OPENBLAS_")
        } | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        self._hosts: Hosts | None = None

    def enter_hosts(self) -> Hosts:
        """From now on the first half of a job's ranks are on one host, and the rest on another."""
        if not self._hosts:
            self._hosts = Hosts(self.scratch, self.cpus)
            self.callback(self._hosts.close)
            self._variables["GLOO_SOCKET_IFNAME"] = INTERFACE
        return self._hosts

    def sley_job(self, *sources: str, ranks: int = 2) -> Job:
        """A worker made of `sources` and sley_main.c."""
        name = Path(sources[0]).stem
        program = _compile(name, (*sources, "sley_main.c"), (ROOT / "include",), (_build_sley(),))
        return self._start_ranks("Sley", [program], ranks)

    def cann_job(self) -> Job:
        """One process, whose two ranks are threads."""
        headers = (ROOT / "include", ROOT / "frontends/cann/include")
        libraries = (_build_sley("sley_cann"), _build_sley())
        program = _compile("aclnn", ("../cann/aclnn.c", "gmm_problem.c"), headers, libraries)
        return self._start("Sley", [([program], {})], 2)

    def torch_job(
        self,
        script: str,
        *arguments: str | Path,
        name: str = "PyTorch",
        python: Path | None = None,
        ranks: int = 2,
    ) -> Job:
        python = python or self.peers.prefix("torch") / "bin/python"
        return self._start_ranks(name, [python, "-BEs", WORKERS / script, *arguments], ranks)

    def command(self) -> Path:
        """Build the `sley` command, and return the file."""
        _build_sley()
        run("cmake", BUILD, "-DSLEY_BUILD_TOOLS=ON")
        run("cmake", "--build", BUILD, "--target", "sley_command")
        return BUILD / "bin/sley"

    def python_package(self) -> Path:
        """Build the package `sley` for PyTorch's Python, and return the folder that holds it."""
        python = self.peers.prefix("torch") / "bin/python"
        _build_sley()
        run("cmake", BUILD, "-DSLEY_BUILD_PYTHON=ON", f"-DPython3_EXECUTABLE={python}")
        run("cmake", "--build", BUILD, "--target", "sley_python")
        return BUILD / "python"

    def mpi_job(self, mpi: Mpi, *sources: str, ranks: int = 2, onednn: bool = False) -> Job:
        """A worker made of `sources` and mpi_main.c."""
        prefix = self.peers.prefix(mpi.environment)
        headers = [self.peers.prefix(mpi.headers) / "include"]
        libraries = [prefix / "lib" / mpi.library]
        if onednn:
            headers.append(self.peers.prefix("onednn") / "include")
            libraries.append(self.peers.prefix("onednn") / "lib/libdnnl.so")
        name = f"{Path(sources[0]).stem}-{mpi.environment}"
        program = _compile(name, (*sources, "mpi_main.c"), tuple(headers), tuple(libraries))

        home = {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}", "I_MPI_ROOT": str(prefix)}
        command = [f"{prefix}/bin/mpiexec", *mpi.options.split(), "-n", str(ranks)]
        if self._hosts:
            command += ["--host", f"host0:{ranks // 2},host1:{ranks // 2}"]
            command += ["--prtemca", "plm_ssh_agent", str(self._hosts.shell)]
            command += ["--leave-session-attached"]  # so that both hosts are scheduled alike
            command = self._hosts.command(0, [*command, program])
        else:
            command = [*_loopback_only(), *command, str(program)]
        return self._start(mpi.name, [(command, home | mpi.variables)], ranks)

    def _start_ranks(self, name: str, command: Sequence[str | Path], ranks: int) -> Job:
        """Start each rank with the variables that torchrun would give it."""
        number = next(self._numbers)
        each_host = ranks // 2 if self._hosts else ranks
        job = {
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(each_host),
            "MASTER_ADDR": FIRST_ADDRESS if self._hosts else "127.0.0.1",
            "MASTER_PORT": str(FIRST_PORT + 10 * number if self._hosts else 0),
            "TORCHELASTIC_RUN_ID": f"{self.scratch.name}-{number}",
        }
        processes = [
            (
                self._hosts.command(rank // each_host, command) if self._hosts else command,
                job | {"RANK": str(rank), "LOCAL_RANK": str(rank % each_host)},
            )
            for rank in range(ranks)
        ]
        return self._start(name, processes, ranks)

    def _start(self, name: str, processes: Sequence[Process], ranks: int) -> Job:
        job = Job(name, self.scratch / f"job{next(self._numbers)}")
        self.callback(job.close)
        # Libraries tune their waits to the CPUs that they find when they start.
        usable = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.cpus)
        for command, variables in processes:
            job.spawn(command, self._variables | variables)
        os.sched_setaffinity(0, usable)
        by_host = [self.cpus[2 * rank // ranks] for rank in range(ranks)]
        job.await_ranks(ranks, by_host if self._hosts else self.cpus)
        return job
