"""The runner behind the performance report, the gate, and the targets."""

import json
import subprocess

import pytest

from benches import gate, kernel_times, results, targets

pytestmark = pytest.mark.any_xgboost


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Benchmarks with the real options, and none of the real cases."""
    (tmp_path / "benches").mkdir()
    (tmp_path / "benches" / "conftest.py").write_text((results.ROOT / "benches" / "conftest.py").read_text())
    monkeypatch.setattr(results, "ROOT", tmp_path)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns benchmarks off
    return tmp_path / "benches"


def test_a_file_with_no_chosen_case_is_passed_over_but_a_failure_is_not(folder):
    (folder / "test_a.py").write_text("def test_unwanted(): pass")
    (folder / "test_b.py").write_text("def test_chosen(benchmark): benchmark.pedantic(list)")
    (folder / "test_c.py").write_text("def test_chosen(): raise ValueError")
    paths = results.run("chosen")
    assert len(results.Results([next(paths)]).cases) == 1
    with pytest.raises(subprocess.CalledProcessError, match="test_c.py"):
        next(paths)


def test_the_gate_fails_only_what_stays_slow_and_tries_only_that_again():
    baseline, asked = {"steady": 1.0, "noisy": 2.0, "slow": 9.0, "slow: kernel": 2.0}, []
    runs = [
        {"steady": 1.1, "noisy": 4.0, "slow": 9.5, "slow: kernel": 3.2, "new": 50.0},
        {"noisy": 2.1, "slow: kernel": 3.0},
    ]
    runs += [{"slow: kernel": 3.1}] * gate.ATTEMPTS

    def measure(cases):
        asked.append(cases)
        return runs[len(asked) - 1]

    assert gate.slowdowns(baseline, gate.TOLERANCE, ["all"], measure) == {"slow: kernel": 1.5}
    assert asked[:3] == [["all"], ["noisy", "slow"], ["slow"]]


def test_the_gate_tells_a_calls_kernels_apart(monkeypatch):
    monkeypatch.setattr(kernel_times, "LEAST_SECONDS", 0)
    found = kernel_times.measure(["Cox", "Quantile"])
    assert {"Cox", "Cox: risk_sets._risks", "Cox: risk_sets._gradients", "Quantile: elementwise.gradients"} <= {*found}
    assert "risk_sets._risks" not in gate.untimed(found) and "pairs.lambdas" in gate.untimed(found)


@pytest.mark.parametrize("ratio, is_missed", [(1.29, False), (1.31, True), (float("nan"), True)])
def test_a_missed_target_fails(ratio, is_missed, tmp_path, capsys):
    case = {"name": "test_second_process[custom]", "stats": {"median": 1}, "extra_info": {"NumPy": ratio}}
    (path := tmp_path / "run.json").write_text(json.dumps({"machine_info": {}, "benchmarks": [case]}))
    if is_missed:
        with pytest.raises(SystemExit, match="1 of 1 targets"):
            targets.main([path])
    else:
        targets.main([path])
    assert ("custom (" in capsys.readouterr().out) == is_missed
