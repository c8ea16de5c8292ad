"""Save a baseline of every kernel's time over the limit's, or compare with one and fail on a slowdown.

python -m benches.gate save
python -m benches.gate compare
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .results import ROOT

# One thread on data that fits the cache: memory speed then hides nothing, and a busy neighbour matters least.
CASES = "1000000-one and not -weighted"
# A case fails only if it is slow every time.
ATTEMPTS = 3


def measure(selection):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        options = ["-q", "--no-peers", "--benchmark-quiet", f"--benchmark-json={path}", "-k", selection]
        subprocess.run([sys.executable, "-m", "pytest", "benches/test_call.py", *options], cwd=ROOT, check=True)
        return {
            case["name"]: case["extra_info"]["ratios"]["limit"] for case in json.loads(path.read_text())["benchmarks"]
        }


def slowdowns(baseline, tolerance, measure=measure, selection=CASES):
    """The cases that stay slower than the baseline allows, each with its best slowdown."""
    best = {}
    for _ in range(ATTEMPTS):
        for name, ratio in measure(selection).items():
            if name in baseline:
                best[name] = min(ratio / baseline[name], best.get(name, float("inf")))
        if not best:
            sys.exit("No benchmark is in the baseline. Save a new one.")
        slow = {name: factor for name, factor in best.items() if factor > tolerance}
        if not slow:
            break
        selection = " or ".join(slow)
    return slow


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["save", "compare"])
    parser.add_argument("--baseline", type=Path, default=ROOT / ".benchmarks" / "baseline.json")
    parser.add_argument("--tolerance", type=float, default=1.4, help="the slowdown that fails (default 1.4)")
    parser.add_argument("--cases", default=CASES, help="which benchmarks, as for pytest's -k")
    arguments = parser.parse_args()
    if arguments.command == "save":
        arguments.baseline.parent.mkdir(exist_ok=True)
        arguments.baseline.write_text(json.dumps(measure(arguments.cases), indent=1))
        print(f"Saved {arguments.baseline}")
    elif not arguments.baseline.exists():
        sys.exit(f"There is no baseline at {arguments.baseline}. Run `python -m benches.gate save` first.")
    elif slow := slowdowns(json.loads(arguments.baseline.read_text()), arguments.tolerance, selection=arguments.cases):
        sys.exit("\n".join(f"{name} is {factor:.1f}x slower than the baseline" for name, factor in slow.items()))
    else:
        print("No slowdown.")


if __name__ == "__main__":
    main()
