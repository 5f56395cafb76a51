"""The CPU time of `fix` without verification, in this checkout and in another.

    python -m benchmarks.fix_time CASE OTHER_CHECKOUT

CASE is a folder with `model.onnx` and a `case.json` that holds its profile. The checkouts take turns, each
run in a new process. The time is that of the call, which loads and writes the model; imports are left out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.cases import ROOT, Case

_RUN = """
import json, sys, time
from trtscatter import fix
start = time.process_time()
fix(sys.argv[1], sys.argv[2], verify=False, **json.loads(sys.argv[3]))
print(time.process_time() - start)
"""


def seconds(checkout: Path, case: Case) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _RUN, str(case.model), "fixed.onnx", json.dumps(case.shape_options)]
        environment = {**os.environ, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        return float(subprocess.check_output(command, cwd=folder, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--runs", type=int, default=7)
    given = parser.parse_args()
    case, checkouts = Case(given.case.resolve()), (ROOT, given.other.resolve())
    runs = [[seconds(checkout, case) for checkout in checkouts] for _ in range(given.runs)]
    for checkout, times in zip(checkouts, zip(*runs, strict=True), strict=True):
        print(f"{checkout}: median {statistics.median(times):.2f} s, {min(times):.2f} to {max(times):.2f}")
    print(f"this one is {statistics.median(other / own for own, other in runs):.2f} times as fast")


if __name__ == "__main__":
    main()
