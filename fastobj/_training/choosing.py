"""Which rows to hold back. A row is not unseen if trees train on its neighbours, on its query or on a copy of it.

No library shows the features in every route, so neighbours and copies are told by their places and their labels.
"""

import math

import numpy as np

from .._data.arrays import by_output
from .._data.cluster import Cluster

_N_RUNS = 6
# In rows that are sorted by label, a long run would hold labels of a size that no tree has seen.
_RUN_AMONG_SORTED = 3
# Such rows step against their direction this rarely at most, as where two partitions meet.
_RARELY = 0.01
_PAIRS_SAMPLED, _STANDARD_ERRORS = 10_000, 4
# So many labels in a row, as a power of 2, do not come twice by chance.
_DOUBLINGS = 5
# A label marks copies if few rows have it: so many, or up to this share of those that are held back.
_FEW_COPIES, _FEW_OF_THE_HELD = 8, 0.05
# A table of flags has 2⁴ places or more for each key.
_SPARE_BITS = 4


def runs(count: int, share: float, seed: int, n_runs: int | None = None) -> np.ndarray:
    """One run in each of some equal parts, in rising order. By default there are a few, and the last ends the table."""
    n_chosen = round(share * count)
    n_parts = max(min(n_runs or _N_RUNS, n_chosen), 1)
    edges, before = (np.arange(n_parts + 1) * total // n_parts for total in (count, n_chosen))
    lengths = np.diff(before)
    room = np.diff(edges) - lengths
    gaps = np.random.default_rng(seed).integers(room + 1)
    if n_runs is None:  # in a series, no other run is forecast from its past alone
        gaps[-1] = room[-1]
    return np.repeat(edges[:-1] + gaps - before[:-1], lengths) + np.arange(n_chosen)


def whole_groups(numbers: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The rows of some runs of groups, from each row's group."""
    present = np.flatnonzero(np.bincount(numbers))
    return np.flatnonzero(np.isin(numbers, present[runs(len(present), share, seed)]))


def runs_and_copies(labels: np.ndarray, share: float, seed: int, cluster: Cluster) -> np.ndarray:
    """Runs of rows, changed so that the copies of a row are all in them or all outside, on every worker."""
    is_sorted, is_ordered = _order_of(by_output(labels)[:, 0], cluster)
    n_runs = round(share * len(labels) / _RUN_AMONG_SORTED) + 1 if is_sorted else None
    keys, is_chosen = keys_of(labels), np.zeros(len(labels), bool)
    is_chosen[runs(len(labels), share, seed, n_runs)] = True
    whole = is_chosen if is_sorted else _with_repeated_blocks(keys, is_chosen, cluster)
    # Rounded labels also repeat by chance. Where neighbours are alike, to follow those would break up the runs.
    if is_sorted or not is_ordered:
        whole = _with_rare_labels(keys, whole, seed, cluster)
    return np.flatnonzero(whole if cluster.sum([whole.any()])[0] else is_chosen)


def scrambled(keys: np.ndarray) -> np.ndarray:
    """Each bit of the result depends on all of a key's. Models store what is made of these, so it must not change."""
    mixed = keys * np.uint32(0x9E3779B1)
    mixed ^= mixed >> 15
    mixed *= np.uint32(0x2C1B3C6D)
    mixed ^= mixed >> 14
    return mixed


def keys_of(labels: np.ndarray) -> np.ndarray:
    """32 bits that are equal where rows' labels are. Those of single labels keep their order within each sign."""
    keys, *others = by_output(labels + np.float32(0)).view(np.uint32).T  # which makes 0 of -0
    for column in others:
        keys = scrambled(keys) + column
    return keys


def _order_of(labels: np.ndarray, cluster: Cluster) -> tuple[bool, bool]:
    """Whether the labels are sorted, and whether neighbours' ranks are more alike than chance would make them."""
    firsts = np.arange(0, len(labels) - 1, len(labels) // _PAIRS_SAMPLED + 1)
    pairs = labels[np.stack([firsts, firsts + 1])]
    _, places, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    ranks = ((np.cumsum(counts) - counts / 2) / max(pairs.size, 1) - 0.5)[places].reshape(2, -1)
    steps, products = np.diff(pairs[0]), ranks[0] * ranks[1]
    n_up, n_down, total, squares = cluster.sum(
        [np.sum(steps > 0), np.sum(steps < 0), products.sum(), products @ products]
    )
    is_sorted = min(n_up, n_down) <= _RARELY * (n_up + n_down)
    return bool(is_sorted), bool(abs(total) > _STANDARD_ERRORS * math.sqrt(squares))


def _sharing_a_key(keys: np.ndarray, is_chosen: np.ndarray, cluster: Cluster) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows with the key of a chosen row on any worker, that key's place among all such, and how many those are."""
    # Asked for the counts, NumPy sorts. That is several times faster than its hashing.
    wanted = np.unique(cluster.concatenate(keys[is_chosen]), return_counts=True)[0].astype(np.uint32)
    # A look into a table rules most rows out, in a tenth of the time of a search.
    n_bits = len(wanted).bit_length() + _SPARE_BITS
    may_be_wanted = np.zeros(1 << n_bits, bool)
    may_be_wanted[scrambled(wanted) >> (32 - n_bits)] = True
    rows = np.flatnonzero(may_be_wanted[scrambled(keys) >> (32 - n_bits)])
    places = np.searchsorted(wanted, keys[rows])
    is_found = wanted.take(places, mode="clip") == keys[rows]
    return rows[is_found], places[is_found], len(wanted)


def _are_few(counts: np.ndarray, is_chosen: np.ndarray, cluster: Cluster) -> np.ndarray:
    return counts <= max(_FEW_COPIES, _FEW_OF_THE_HELD * cluster.sum([is_chosen.sum()])[0])


def _with_repeated_blocks(keys: np.ndarray, is_chosen: np.ndarray, cluster: Cluster) -> np.ndarray:
    """Where a table has been joined to a copy of its rows, they go as those that come first do. So runs stay runs."""
    for doubling in range(_DOUBLINGS):
        keys = scrambled(keys) + np.roll(keys, -(1 << doubling))
    rows, places, n_keys = _sharing_a_key(keys, is_chosen, cluster)
    is_moved = _are_few(cluster.sum(np.bincount(places, minlength=n_keys)), is_chosen, cluster)[places]
    # The first row of a key has the highest mark, which is odd if that row is chosen.
    marks = np.full(n_keys, -np.inf)
    np.maximum.at(marks, places, is_chosen[rows] - 2.0 * rows)
    whole = is_chosen.copy()
    whole[rows[is_moved]] = cluster.max(marks)[places[is_moved]] % 2 == 1
    return whole


def _with_rare_labels(keys: np.ndarray, is_chosen: np.ndarray, seed: int, cluster: Cluster) -> np.ndarray:
    """The rows of a rare label are chosen together, with the chance that one of them had been.

    One draw steps evenly through the labels by size, so that the chosen rows have as many of each size as before.
    """
    rows, places, n_keys = _sharing_a_key(keys, is_chosen, cluster)
    counts, n_chosen = cluster.sum([np.bincount(places, share, n_keys) for share in (None, is_chosen[rows])])
    is_split = _are_few(counts, is_chosen, cluster) & (n_chosen < counts)
    chances = np.append(np.random.default_rng(seed).random(), is_split * n_chosen / counts)
    is_drawn = np.diff(np.floor(np.cumsum(chances))) > 0
    whole, is_moved = is_chosen.copy(), is_split[places]
    whole[rows[is_moved]] = is_drawn[places[is_moved]]
    return whole
