"""What a model notes of the rows that it trained on, so that a later training can find some that it did not."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from .._data.cluster import Cluster
from .choosing import keys_of, scrambled

# The labels of about so many rows each set one of so many flags. The flags hold no label, but a guess at one can be
# checked against them.
_ROWS_FLAGGED, _N_FLAGS = 2048, 1 << 16
_FEWEST_COMPARED = 30
# New rows may have so many more labels that were seen than chance would give them.
_TOLERANCE = 0.02


def _packed(numbers: np.ndarray) -> str:
    """Rising whole numbers as text: the lengths of their runs, and of the gaps before those."""
    firsts, lasts = numbers[np.diff(numbers, prepend=-2) > 1], numbers[np.diff(numbers, append=np.inf) > 1]
    lengths = np.diff(np.column_stack([firsts, lasts + 1]).ravel(), prepend=0)
    return base64.urlsafe_b64encode(zlib.compress(lengths.astype("<u4").tobytes(), 1)).decode()


def _unpacked(text: str) -> np.ndarray:
    lengths = np.frombuffer(zlib.decompress(base64.urlsafe_b64decode(text)), "<u4")
    return np.flatnonzero(np.repeat(np.arange(len(lengths)) % 2 == 1, lengths))


def _checksum(labels: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(labels, "<f4").data)


class SeenRows:
    """One training's rows, beside the note of any earlier ones. Rows are known by their labels and their order."""

    def __init__(self, labels: np.ndarray, earlier: dict[str, Any] | None, cluster: Cluster) -> None:
        self._labels, self._cluster = labels, cluster
        earlier = earlier or {"rows": 0, "flags": _packed(np.empty(0, int)), "parts": []}
        # Each worker has noted a part. Its rank may be another now.
        parts = [part for part in earlier["parts"] if _checksum(labels[: part["rows"]]) == part["checksum"]]
        own = max(parts, key=lambda part: part["rows"], default=None)
        # So many rows come first as they did before, and these were held back among them.
        self.n_known = own["rows"] if own else 0
        self.held_before = _unpacked(own["held"]) if own else np.empty(0, int)

        self._n_rows = earlier["rows"] + int(cluster.sum([len(labels) - self.n_known])[0])
        hashes = scrambled(keys_of(labels[self.n_known :]))
        sampled = hashes[hashes < _ROWS_FLAGGED / max(self._n_rows, 1) * 2.0**32]
        self._new_flags = np.unique(cluster.concatenate(np.unique(sampled))).astype(np.int64) % _N_FLAGS
        self._old_flags = _unpacked(earlier["flags"])

    def are_others_new(self) -> bool:
        """Whether the labels show that no tree has seen the rows after the known ones. Rounded ones cannot."""
        if (count := len(self._new_flags)) < _FEWEST_COMPARED:
            return False
        by_chance = len(self._old_flags) / _N_FLAGS
        found = np.isin(self._new_flags, self._old_flags).mean()
        return bool(found <= by_chance + 3 * math.sqrt(by_chance / count) + _TOLERANCE)

    def note(self, held: np.ndarray) -> dict[str, Any]:
        """For a model that has now trained on all rows but these."""
        own: dict[str, Any] = {"rows": len(self._labels), "checksum": _checksum(self._labels), "held": _packed(held)}
        parts = sorted([own, *self._cluster.from_each_other(own)], key=lambda part: part["checksum"])
        return {"rows": self._n_rows, "flags": _packed(np.union1d(self._old_flags, self._new_flags)), "parts": parts}
