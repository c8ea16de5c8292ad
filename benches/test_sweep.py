"""Every sort of loss through every interface, and metrics on arrays, on a small table and on a large one."""

from functools import partial

import numpy as np
import pytest

from tests.helpers.references import XGBOOST

from .sweep.interfaces import INTERFACES
from .sweep.on_arrays import ON_ARRAYS
from .sweep.sorts import SORTS
from .test_call import large

# Boosting rounds, and how often each contender trains.
EFFORT = {2_000: (100, 7), 300_000: (30, 3)}
SIZES = [2_000, large(300_000)]


def _cells():
    """A short pass has each interface once, and each sort."""
    for name, sort in SORTS.items():
        for place, (interface, (library, _)) in enumerate(INTERFACES.items()):
            if getattr(sort, library) is not None:
                marks = () if name == "squared" or place == 0 else pytest.mark.large
                yield pytest.param(name, interface, marks=marks, id=f"{name}-{interface.__name__}")


@pytest.mark.skipif(XGBOOST < (3, 5), reason="reg:normal is new in XGBoost 3.5")
@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("name, interface", [*_cells()])
@pytest.mark.parametrize("n_rows", SIZES)
def test_sweep(compare, n_rows, name, interface):
    n_rounds, repeats = EFFORT[n_rows]
    for job in interface(name, 2_000, 3):  # which compiles
        job()
    ours, built_in = interface(name, n_rows, n_rounds)
    compare(ours, {"built-in": built_in}, rounds=repeats, slow_rounds=repeats, warm=False)


@pytest.mark.parametrize("name", ON_ARRAYS)
@pytest.mark.parametrize("n_rows", SIZES)
def test_on_arrays(compare, n_rows, name):
    _, ours, theirs, make = ON_ARRAYS[name]
    arguments = make(np.random.default_rng(0), n_rows)
    assert ours(*arguments) == pytest.approx(theirs(*arguments), rel=1e-6)
    compare(partial(ours, *arguments), {"scikit-learn": partial(theirs, *arguments)}, rounds=7)
