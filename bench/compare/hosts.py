"""Two test hosts with a core each: the namespaces of scripts/hosts, entered from outside."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from compare import BenchError

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/hosts"
INTERFACE = "eth0"
FIRST_ADDRESS = "10.77.0.1"

# What ssh would be. A host has its own name and System V objects too, so that no library takes the
# other's ranks for neighbours.
REMOTE_SHELL = """\
#!/bin/sh
host=$1; shift
case $host in host0) cpu={0};; *) cpu={1};; esac
exec ip netns exec "$host" unshare --uts --ipc taskset -c "$cpu" sh -c "hostname $host; $*"
"""


class Hosts:
    """They last until `close`. Host N runs on `cpus[N]`."""

    def __init__(self, folder: Path, cpus: Sequence[int]) -> None:
        self.shell = folder / "remote-shell"
        self.shell.write_text(REMOTE_SHELL.format(*cpus))
        self.shell.chmod(0o700)
        self._folder = folder
        self._keeper = subprocess.Popen(
            [sys.executable, SCRIPT, "sh", "-c", 'echo "$TEST_HOSTS"; read -r _'],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._keeper.stdout or not self._keeper.stdout.readline().strip():
            self.close()
            raise BenchError("this comparison needs network namespaces, and none can be made here")

    def command(self, host: int, words: Sequence[str | Path]) -> list[str]:
        """What runs `words` on a host."""
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        enter = ["nsenter", f"--target={self._keeper.pid}", *user, "--mount"]
        text = 'PATH="$PATH:/usr/sbin:/sbin" exec "$@"'
        remote = f"cd {shlex.quote(str(self._folder))}; exec {shlex.join(map(str, words))}"
        return [*enter, "sh", "-c", text, "sh", str(self.shell), f"host{host}", remote]

    def _ask(self, host: int, *words: str) -> str:
        result = subprocess.run(
            self.command(host, words), capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise BenchError(f"{shlex.join(words)} failed on host{host}:\n{result.stderr}")
        return result.stdout

    def limit(self, bits_a_second: float) -> None:
        """Slow what each host sends."""
        shaper = f"tbf rate {bits_a_second:.0f}bit burst 32kb latency 200ms"
        for host in (0, 1):
            self._ask(host, *f"tc qdisc replace dev {INTERFACE} root {shaper}".split())

    def sent_bytes(self) -> int:
        """By the first host, so far."""
        return int(self._ask(0, "cat", f"/sys/class/net/{INTERFACE}/statistics/tx_bytes"))

    def close(self) -> None:
        self._keeper.communicate()
