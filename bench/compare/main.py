"""The command line of bench/run."""

import argparse
import json
import os
import platform
import signal
import sys
from pathlib import Path

from compare import (
    BenchError,
    barrier,
    cann,
    collectives,
    gmm,
    machine,
    models,
    moe,
    network,
    onesided,
    scale,
    shapes,
    torch_backend,
    weights,
)
from compare.bench import ROOT, Bench
from compare.peers import Peers
from compare.plot import bars
from compare.report import Report
from compare.rounds import Schedule

# Each module has SCHEDULE, add_options(parser) and compare(bench, schedule, options).
COMPARISONS = {
    "collectives": collectives,
    "gmm": gmm,
    "shapes": shapes,
    "weights": weights,
    "moe": moe,
    "scale": scale,
    "barrier": barrier,
    "cann": cann,
    "onesided": onesided,
    "models": models,
    "torch": torch_backend,
    "network": network,
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Compare Sley's speed with that of its peers.")
    commands = parser.add_subparsers(dest="comparison", required=True)
    for name, module in COMPARISONS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_options(command)
        command.add_argument(
            "--rounds",
            type=_positive,
            default=module.SCHEDULE.rounds,
            help="the most rounds for a case (default: %(default)s)",
        )
        command.add_argument(
            "--seconds",
            type=_positive,
            default=module.SCHEDULE.seconds,
            help="the time after which a case starts no more rounds (default: %(default)s)",
        )
        command.add_argument(
            "--peers",
            type=Path,
            metavar="DIR",
            default=os.environ.get("BENCH_PEERS") or ROOT / "build/peers",
            help="where the peers are installed (default: $BENCH_PEERS, or else build/peers)",
        )
        command.add_argument(
            "--json",
            type=Path,
            metavar="FILE",
            help="also write the tables and every sample to FILE",
        )
        command.add_argument(
            "--plot", type=Path, metavar="FILE", help="also draw the main ratios, as SVG"
        )
    return parser.parse_args()


def _compare(options: argparse.Namespace) -> Report:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise BenchError("the comparisons run only on Linux on x86-64, which all the peers support")
    module = COMPARISONS[options.comparison]
    schedule = Schedule(options.rounds, options.seconds, module.SCHEDULE.turn)
    with Bench(Peers(options.peers)) as bench:
        report: Report = module.compare(bench, schedule, options)
    report.facts = {
        "CPU": f"{machine.cpu_model()}, CPUs {bench.cpus[0]} and {bench.cpus[1]}",
        "Peers": ", ".join(" ".join(peer) for peer in sorted(bench.peers.versions.items())),
    } | report.facts
    return report


def _chart(report: Report) -> str:
    if report.chart:
        return report.chart
    for table in report.tables:
        if table.ratios:
            return bars(table)
    raise BenchError("these cases have no ratios to draw")


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        report = _compare(options)
        print(report.markdown(), end="")
        if options.json:
            options.json.write_text(json.dumps(report.json(), indent=1) + "\n")
        if options.plot:
            options.plot.write_text(_chart(report), encoding="utf-8")
    except (BenchError, OSError) as error:
        print(f"bench/run: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
