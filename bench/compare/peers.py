"""The peers: where each comes from, and how each MPI is compiled against and started."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from compare import BenchError

# A conda-forge environment for each peer, since the MPIs' files would collide.
PACKAGES = {
    "onednn": {"onednn": ">=3,<4"},
    "openmpi": {"openmpi": ">=5,<6", "ucc": ""},
    "mpich": {"mpich": ""},
    "impi": {"impi_rt": ""},
    "torch": {"pytorch-cpu": ">=2.13"},
}

NO_MICROMAMBA = """\
the peers come from conda-forge, and micromamba is not on the PATH.
Install it as https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
describes (it is a single file, and needs no root), then run this command again."""


@dataclass(frozen=True)
class Mpi:
    name: str
    environment: str
    headers: str  # the environment that has its mpi.h
    library: str
    options: str  # for its mpiexec
    variables: dict[str, str] = field(default_factory=dict)


def _open_mpi(name: str, **parameters: int) -> Mpi:
    variables = {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm",
        "UCX_TLS": "self,sm",
    } | {f"OMPI_MCA_{key}": str(number) for key, number in parameters.items()}
    options = "--allow-run-as-root --oversubscribe --bind-to none"
    return Mpi(name, "openmpi", "openmpi", "libmpi.so.40", options, variables)


_HYDRA = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1"

MPIS = (
    _open_mpi("Open MPI", mpi_yield_when_idle=0),
    _open_mpi("Open MPI with UCC", mpi_yield_when_idle=0, coll_ucc_enable=1, coll_ucc_priority=100),
    Mpi(
        "MPICH",
        "mpich",
        "mpich",
        "libmpi.so.12",
        _HYDRA,
        {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"},
    ),
    # conda-forge has only Intel's run time, which shares MPICH's ABI.
    Mpi("Intel MPI", "impi", "mpich", "libmpi.so.12", _HYDRA, {"I_MPI_FABRICS": "shm"}),
)
YIELDING_OPEN_MPI = _open_mpi("Open MPI, yielding", mpi_yield_when_idle=1)


def network_mpis(yielding: bool) -> tuple[Mpi, Mpi]:
    """Open MPI over each of its ways to TCP. Both use shared memory within a host."""
    base = _open_mpi("", mpi_yield_when_idle=int(yielding))
    tcp = {"OMPI_MCA_btl": "self,sm,tcp", "OMPI_MCA_btl_tcp_if_include": "eth0"}
    ucx = {"OMPI_MCA_pml": "ucx", "UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "eth0"}
    ucx |= {"OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
    return (
        replace(base, name="Open MPI, TCP", variables=base.variables | tcp),
        replace(base, name="Open MPI, UCX", variables=base.variables | ucx),
    )


class Peers:
    """A folder of environments, each installed when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.versions: dict[str, str] = {}  # of the packages that were needed

    def prefix(self, environment: str) -> Path:
        prefix = self.folder / environment
        packages = PACKAGES[environment]
        if not all(_version(prefix, package) for package in packages):
            self._install(prefix, [package + bound for package, bound in packages.items()])
        self.versions |= {package: _version(prefix, package) for package in packages}
        return prefix

    def python_with(self, package: str) -> Path:
        """A Python that has the peers' PyTorch, and `package` from PyPI."""
        base, home = self.prefix("torch") / "bin/python", self.folder / package
        records = f"lib/python3*/site-packages/{package}-*.dist-info"
        if not any(home.glob(records)):
            print(f"Installing {package} into {home}", file=sys.stderr)
            subprocess.run([base, "-m", "venv", "--system-site-packages", home], check=False)
            if subprocess.run([home / "bin/pip", "install", "-q", package], check=False).returncode:
                raise BenchError(f"pip could not install {package}")
        self.versions[package] = next(home.glob(records)).stem.split("-")[-1]
        return home / "bin/python"

    def _install(self, prefix: Path, specs: list[str]) -> None:
        if not shutil.which("micromamba"):
            raise BenchError(NO_MICROMAMBA)
        print(f"Installing {' '.join(specs)} into {prefix}", file=sys.stderr)
        command = ["micromamba", "install" if (prefix / "conda-meta").exists() else "create"]
        command += ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        command += ["--prefix", str(prefix), *specs]
        variables = {"MAMBA_ROOT_PREFIX": str(self.folder / "mamba"), **os.environ}
        if subprocess.run(command, env=variables, stdout=sys.stderr, check=False).returncode:
            raise BenchError(f"micromamba could not install {' '.join(specs)}")


def _version(prefix: Path, package: str) -> str:
    """Empty if the package is not installed."""
    for record in prefix.glob(f"conda-meta/{package}-*.json"):
        name, version, _ = record.stem.rsplit("-", 2)
        if name == package:
            return version
    return ""
