import os

import hypothesis
import pytest

from fastobj_kernels import threads

# Workers that each start an OpenMP pool spin against one another. Tests of threads ask for theirs by number.
os.environ["OMP_NUM_THREADS"] = "1"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--every-float", action="store_true", help="hold the vector math to its bounds on all 2^32 inputs")


@pytest.fixture
def always_parallel(monkeypatch):
    monkeypatch.setattr(threads, "PARALLEL_CELLS", 0)


@pytest.fixture
def thread_counts(monkeypatch, always_parallel):
    """The limit that each pass asks the pool for."""
    asked, borrowed = [], threads.borrowed
    monkeypatch.setattr(threads, "borrowed", lambda wanted, cells: (asked.append(wanted), borrowed(wanted, cells))[1])
    return asked
