"""Running the benchmarks, and reading what they found."""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PEERS = ("NumPy", "prange", "scikit-learn", "jaxboost")
MILLION, BIG = "1000000", "10000000"


def run(only=""):
    """Each file in a process of its own, so that one's thread pools and memory do not touch the next."""
    (ROOT / ".benchmarks").mkdir(exist_ok=True)
    for file in sorted(ROOT.glob("benches/test_*.py")):
        path = ROOT / ".benchmarks" / f"{file.stem}.json"
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={path}", f"--only={only}", "-m", ""]
        ended = subprocess.run([sys.executable, "-m", "pytest", file, *options], cwd=ROOT)
        if ended.returncode != pytest.ExitCode.NO_TESTS_COLLECTED:
            ended.check_returncode()
            yield path


class Results:
    """In a case, the entry under a contender's name is fastobj's time over that contender's."""

    def __init__(self, paths):
        runs = [json.loads(Path(path).read_text()) for path in paths]
        self.machine = runs[0]["machine_info"]
        self.cases = {
            tuple(re.split(r"[\[\]-]", case["name"].removeprefix("test_"))[:-1]): {
                "ms": 1000 * case["stats"]["median"],
                **case["extra_info"].pop("ratios", {}),
                **case["extra_info"],
            }
            for run in runs
            for case in run["benchmarks"]
        }

    def select(self, *pattern):
        """The cases that match, by whatever stands where the pattern has None."""
        return {
            ", ".join(part for part, wanted in zip(key, pattern, strict=True) if wanted is None): case
            for key, case in self.cases.items()
            if len(key) == len(pattern)
            and all(wanted in (None, part) for part, wanted in zip(key, pattern, strict=True))
        }


def column(cases, name):
    return {key: case[name] for key, case in cases.items() if name in case}


def gains(cases, name):
    """How many times faster fastobj is than that contender."""
    return {key: 1 / ratio for key, ratio in column(cases, name).items()}


def median(figures):
    return statistics.median(figures.values())


def span(figures, digits=1):
    ends = min(figures.values()), max(figures.values())
    return " to ".join(dict.fromkeys(f"{end:.{digits}f}" for end in ends))


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])
