"""PyTorch is slow to start, so one job runs many checks: those of the ranks_*.py files."""

import subprocess
import sys
from pathlib import Path


def test_operators_layers_and_models_on_three_ranks():
    launch = [sys.executable, "-m", "sley", "run", "-n", "3", sys.executable]
    pytest = ["-m", "pytest", "-q", "-x", "--tb=short", "-p", "no:cacheprovider"]
    command = [*launch, *pytest, *sorted(Path(__file__).parent.glob("ranks_*.py"))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
