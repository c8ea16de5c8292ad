"""Folds that split no query, for either library's cross-validation."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._data import groups
from .._data.cluster import ALONE
from .._data.columns import exactly_attached_to
from .attaching import attach

# Any other way to keep queries whole would train on the future.
_IN_TIME = "To keep time in order, put each query's rows together, and cut between queries or pass TimeSeriesSplit"
_TOO_FEW = (
    "No fold may split a group, and groups that share a row count as one. To compare a few sets of rows that folds "
    "may split, write np.sum(x * is_member) / np.sum(is_member) in place of a group's mean"
)


def queries_of(
    dataset: Any, n_rows: int, boundaries: np.ndarray | None, names: Sequence[groups.By], title: str = "cv"
) -> np.ndarray | None:
    """A number for each row that is the same for all that must stay together: the dataset's groups, and those named."""
    source = groups.GroupSource(exactly_attached_to(dataset), boundaries)
    own = [] if boundaries is None or len(boundaries) == 0 else [groups.QID]
    with ALONE.failing_together(title):
        found = [groups.numbers_of(source.groups(name, n_rows)) for name in {*names, *own}]
    if len(found) <= 1:
        return found[0] if found else None
    from scipy.sparse import coo_array, csgraph  # which starts BLAS's threads, as importing fastobj must not

    # Groups of two kinds that share a row go together. Rows and groups are the nodes of a graph.
    nodes = np.concatenate([(index + 1) * n_rows + numbers for index, numbers in enumerate(found)])
    edges = np.ones(len(nodes), bool), (np.tile(np.arange(n_rows), len(found)), nodes)
    graph = coo_array(edges, shape=(nodes.max() + 1,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][:n_rows]


def named_queries(dataset: Any, n_rows: int, boundaries: np.ndarray | None) -> np.ndarray | None:
    """`queries_of` the dataset's own groups, or of a column `qid`."""
    names = [groups.QID] if groups.QID in exactly_attached_to(dataset) else []
    return queries_of(dataset, n_rows, boundaries, names, "the queries")


def of_whole_queries(labels: np.ndarray, queries: np.ndarray, nfold: int, options: dict[str, Any]) -> Any:
    """The library's `folds=`, from `cv`'s options."""
    folds: Any = options.get("folds")
    folds = list(folds) if isinstance(folds, Iterator) else folds
    names, numbers = np.unique(queries, return_inverse=True)
    if hasattr(folds, "split"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # they are ours, and not the user's
            folds = list(folds.split(numbers, labels, numbers))
        if _follow_time(folds) and np.count_nonzero(np.diff(numbers)) == len(names) - 1:
            folds = [_cut_between_queries(numbers, *map(np.asarray, fold)) for fold in folds]
    elif folds is None and options.get("stratified"):
        raise ValueError("cv: stratified folds would split queries. Pass folds=StratifiedGroupKFold(), or leave it out")
    elif folds is None:
        if len(names) < nfold:
            raise ValueError(f"cv: {nfold} folds need as many queries, and there are {len(names)}. {_TOO_FEW}")
        # The same draw as XGBoost's, so that both give the same folds.
        shuffled = np.random.RandomState(options.get("seed", 0)).permutation(len(names))
        parts = np.array_split(shuffled if options.get("shuffle", True) else np.arange(len(names)), nfold)
        order, starts = np.argsort(numbers, kind="stable"), np.append(0, np.cumsum(np.bincount(numbers)))
        tests = [np.concatenate([order[starts[query] : starts[query + 1]] for query in part]) for part in parts]
        return [(np.concatenate(tests[:fold] + tests[fold + 1 :]), tests[fold]) for fold in range(nfold)]
    advice = _IN_TIME if _follow_time(folds) else "Use GroupKFold, or leave folds= out"
    return [tuple(_kept_whole(numbers, np.asarray(rows), advice) for rows in fold) for fold in folds]


def _follow_time(folds: Any) -> bool:
    """Whether each fold trains only on rows that come before those that it tests."""
    return all(len(training) and len(test) and np.max(training) < np.min(test) for training, test in folds)


def _cut_between_queries(queries: np.ndarray, training: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A query's rows are together. It is tested where its last row is, and no gap before the test shrinks."""
    sizes, last_rows = np.bincount(queries), np.flatnonzero(np.append(np.diff(queries), 1))
    tested = np.flatnonzero(np.isin(queries, queries[np.intersect1d(last_rows, test)]))
    earlier = training[training <= training.max() - (test.min() - tested.min(initial=test.min()))]
    trained = earlier[(np.bincount(queries[earlier], minlength=len(sizes)) == sizes)[queries[earlier]]]
    if len(trained) == 0 or len(tested) == 0:
        raise ValueError("cv: a fold by time has no whole query to train on, or none to test. Use fewer folds")
    return trained, tested


def _kept_whole(queries: np.ndarray, rows: np.ndarray, advice: str) -> np.ndarray:
    """The rows, in the dataset's order so that each of its groups is in one piece."""
    sizes = np.bincount(queries)
    taken = np.bincount(queries[rows], minlength=len(sizes))
    if (is_split := (taken > 0) & (taken != sizes)).any():
        row = int(np.argmax(is_split[queries]))
        raise ValueError(f"cv: the folds split the query of row {row}. {advice}")
    return np.sort(rows)


def attach_rows(part: Any, whole: Any, rows: np.ndarray) -> Any:
    """Give a part of a dataset its rows of the attached columns."""
    return attach(part, **{name: column[rows] for name, column in exactly_attached_to(whole).items()})
