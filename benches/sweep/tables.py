"""The sweep's results as tables."""

from ..results import gains, table
from .interfaces import INTERFACES
from .on_arrays import ON_ARRAYS
from .sorts import SORTS

SMALL, LARGE = "2000", "300000"


def _cell(case):
    return "–" if case is None else f"{1 / case['built-in']:.2f}"


def of_jobs(results, n_rows):
    rows = [
        [sort.title, *(_cell(results.cases.get(("sweep", n_rows, name, one.__name__))) for one in INTERFACES)]
        for name, sort in SORTS.items()
    ]
    return table([f"{int(n_rows):,} rows", *(title for _, title in INTERFACES.values())], rows)


def worst(results, n_rows):
    return min(gains(results.select("sweep", n_rows, None, None), "built-in").values())


def of_metrics(results):
    rows = [
        [title, *(f"{1 / results.cases['on_arrays', n_rows, name]['scikit-learn']:.1f}" for n_rows in (SMALL, LARGE))]
        for name, (title, *_) in ON_ARRAYS.items()
    ]
    return table(["Gain on scikit-learn", *(f"{int(n_rows):,} rows" for n_rows in (SMALL, LARGE))], rows)
