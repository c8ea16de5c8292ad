import functools
import gc
import os
import re
from pathlib import Path

import hypothesis
import pytest

# Workers that each start an OpenMP pool spin against one another. Tests of threads ask for theirs by number.
os.environ["OMP_NUM_THREADS"] = "1"
# Spark's tests are too short for Java's optimising compiler to earn back its time.
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
# On a desktop, a plot would open a window.
os.environ["MPLBACKEND"] = "agg"
# Many tests start a process, and without bytecode each would first compile all of fastobj's Python.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Tests share compiled code with each other and with earlier runs, but not with the user's own programs.
os.environ.setdefault("FASTOBJ_CACHE_DIR", str(Path(__file__).parent.parent / ".loop_cache"))

# These import XGBoost, which reads the first setting then.
from fastobj._adapters.xgboost import team  # noqa: E402
from fastobj._passes import threads as policy  # noqa: E402
from fastobj_kernels.runtime import processors, threads  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")

# Compiling makes millions of objects, and at Python's default of 700 a tenth of the time goes on searching them.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--every-float", action="store_true", help="hold the vector math to its bounds on all 2^32 inputs")


@functools.cache
def imports_lightgbm(path):
    return bool(re.search(r"^\s*(import|from) .*\blightgbm\b", path.read_text(encoding="utf-8"), re.MULTILINE))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process, and share its fixtures.

    The look at compiled code has to compile each loop, even one that is in the cache. So it joins the largest file,
    which starts first, and leaves its loops for all the others.
    """
    for item in items:
        group = "test_battery" if item.path.stem == "test_compiled_code" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
        if imports_lightgbm(item.path):
            item.add_marker(pytest.mark.lightgbm)


@pytest.fixture
def two_threads(monkeypatch):
    """For this test XGBoost's default is two threads."""
    if (runtime := team.openmp()) is None:
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
        yield
    else:
        runtime.library.omp_set_num_threads(2)
        yield
        runtime.library.omp_set_num_threads(1)


@pytest.fixture
def no_openmp(monkeypatch):
    """As on macOS with XGBoost 3.5, on two processors."""
    for library in ("xgboost", "lightgbm"):
        monkeypatch.setattr(f"fastobj._adapters.{library}.team.openmp", lambda: None)
    monkeypatch.setattr(processors, "available", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS")


@pytest.fixture
def always_parallel(monkeypatch, two_threads):
    monkeypatch.setattr(policy, "TEAM_WORK", 0)
    monkeypatch.setattr(policy, "POOL_WORK", 0)


@pytest.fixture
def launches(monkeypatch):
    """For each job that ran, whose threads it had and how many of them could work on it."""
    found, launch = [], threads.launch

    def watched(job, allowed):
        launch(job, allowed)
        started = job.next_worker
        found.append(("alone" if started == 1 else "team" if allowed.team else "pool", min(started, job.n_workers)))

    monkeypatch.setattr(threads, "launch", watched)
    return found
