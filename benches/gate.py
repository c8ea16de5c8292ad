"""Save a baseline of the time of every call and of each kernel in it, or compare with one and fail on a slowdown.

python -m benches.gate save
python -m benches.gate compare
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers.calls import CALLS

from .kernel_times import kernels_in_source
from .results import ROOT

TOLERANCE = 1.25
# Where its arrays and its stack happen to lie can slow a loop for the life of a process. So a baseline is the best of
# several processes, and a case fails only if it is slow in every one of several more.
BASELINE_RUNS, ATTEMPTS = 4, 8


def measure(cases):
    command = [sys.executable, "-m", "benches.kernel_times"]
    ended = subprocess.run(command, input=json.dumps(cases), stdout=subprocess.PIPE, text=True, cwd=ROOT, check=True)
    return json.loads(ended.stdout)


def case_of(name):
    return name.partition(": ")[0]


def untimed(figures):
    """The kernels in the source that no case has run."""
    return sorted(kernels_in_source() - {name.partition(": ")[2].partition(" ")[0] for name in figures})


def baseline_of(cases):
    runs = [measure(cases) for _ in range(BASELINE_RUNS)]
    return {name: min(run[name] for run in runs) for name in runs[0]}


def slowdowns(baseline, tolerance, cases, measure=measure):
    """The calls and kernels that stay slower than the baseline allows, each with its best slowdown."""
    best = {}
    for _ in range(ATTEMPTS):
        for name, ratio in measure(cases).items():
            if name in baseline:
                best[name] = min(ratio / baseline[name], best.get(name, float("inf")))
        if not best:
            sys.exit("No benchmark is in the baseline. Save a new one.")
        slow = {name: factor for name, factor in best.items() if factor > tolerance}
        if not slow:
            break
        cases = sorted({*map(case_of, slow)})
    return slow


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["save", "compare"])
    parser.add_argument("--baseline", type=Path, default=ROOT / ".benchmarks" / "baseline.json")
    parser.add_argument("--tolerance", type=float, default=TOLERANCE, help=f"the slowdown that fails ({TOLERANCE})")
    parser.add_argument("--cases", default="", help="a regular expression for names in tests/helpers/calls.py")
    arguments = parser.parse_args()
    if not (cases := [case for case in CALLS if re.search(arguments.cases, case)]):
        sys.exit(f"No call matches {arguments.cases!r}.")
    if arguments.command == "save":
        baseline = baseline_of(cases)
        if not arguments.cases and (missing := untimed(baseline)):
            sys.exit(f"No call in tests/helpers/calls.py runs {', '.join(missing)}. Add one.")
        arguments.baseline.parent.mkdir(exist_ok=True)
        arguments.baseline.write_text(json.dumps(baseline, indent=1))
        print(f"Saved {len(baseline)} times of {len(cases)} calls in {arguments.baseline}")
    elif not arguments.baseline.exists():
        sys.exit(f"There is no baseline at {arguments.baseline}. Run `python -m benches.gate save` first.")
    elif slow := slowdowns(json.loads(arguments.baseline.read_text()), arguments.tolerance, cases):
        sys.exit("\n".join(f"{name} is {factor:.2f}x slower than the baseline" for name, factor in slow.items()))
    else:
        print("No slowdown.")


if __name__ == "__main__":
    main()
