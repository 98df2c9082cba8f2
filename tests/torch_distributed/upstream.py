"""Run the distributed tests that ship with PyTorch against the installed back end.

The suite chooses its tests by the back end's name, and knows only PyTorch's own. So it is imported
as for Gloo, and then run with "sley"; groups that a test asks for by Gloo's name get Sley too. A
test that does not pass is run again on the real Gloo. If it passes there, it must be in
upstream_exceptions.toml.
"""

import argparse
import collections
import contextlib
import importlib
import logging
import multiprocessing
import os
import re
import sys
import tempfile
import unittest
from pathlib import Path

import tomllib
import torch
import torch.distributed as dist

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("upstream_exceptions.toml").read_text())


def load_suite(ranks):
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    for module in "torch._dynamo", "sley.distributed":  # which every rank would import
        importlib.import_module(module)
    suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")
    logging.getLogger("torch.testing._internal.common_distributed").setLevel(logging.WARNING)
    for backends in suite.DistTestCases.backend_feature.values():
        if "gloo" in backends:
            backends.add("sley")

    class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        backend = "sley"
        log = None

        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

        def _test_accumulate_gradients_no_sync(self, *args, **options):
            """It builds its model only for the names that it knows."""
            suite.BACKEND = "gloo"
            super()._test_accumulate_gradients_no_sync(*args, **options)

        @classmethod
        def _run(cls, *args, **options):
            for descriptor in (1, 2):
                os.dup2(cls.log.fileno(), descriptor)
            suite.BACKEND = os.environ["BACKEND"] = cls.backend
            if cls.backend == "sley":
                dist.BackendConfig("sley")
                dist.Backend._plugins["GLOO"] = dist.Backend._plugins["SLEY"]
            super()._run(*args, **options)

    return Tests


def run(tests, name, backend):
    """The outcome, and what there is to say about it."""
    result = unittest.TestResult()
    with tempfile.TemporaryFile("w+") as log, contextlib.redirect_stdout(log):
        tests.backend, tests.log = backend, log
        tests(name).run(result)
        log.seek(0)
        for _, trace in result.errors + result.failures:
            return "failed", trace + log.read()[-2000:]
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def judge(tests, name):
    outcome, details = run(tests, name, "sley")
    if outcome == "passed":
        return "passed", ""
    if outcome == "skipped" and re.search("CUDA|GPU|accelerator", details, re.IGNORECASE):
        return "skipped, for want of a GPU", details
    if run(tests, name, "gloo")[0] != "passed":
        return f"{outcome}, and not passed by Gloo", details.strip().splitlines()[-1]
    for exception in EXCEPTIONS["exception"]:
        if name in exception["tests"]:
            return "exception", exception["reason"]
    return "FAILED", details


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only tests with one of these in the name")
    parser.add_argument("--ranks", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run one test in N")
    parser.add_argument("--start", default="", metavar="NAME", help="leave out the tests before it")
    options = parser.parse_args()

    tests = load_suite(options.ranks)
    names = unittest.TestLoader().getTestCaseNames(tests)
    names = [name for name in names if any(word in name for word in options.words or [""])]
    names = [name for name in names if name >= options.start]
    counts = collections.Counter()
    tests.setUpClass()
    for name in names[:: options.every]:
        verdict, details = judge(tests, name)
        counts[verdict] += 1
        print(f"{name}: {verdict}{details and ': '}{details}", flush=True)
    print(f"\nPyTorch {torch.__version__}, {options.ranks} ranks")
    for verdict, count in counts.most_common():
        print(f"{count:4} {verdict}")
    return 1 if counts["FAILED"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
