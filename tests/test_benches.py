"""The runner behind the performance report."""

import subprocess

import pytest

from benches import results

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
