"""Prints the shares of `docs/how-losses-learn.md`. Give parts of names to run only those formulas."""

import sys

import numpy as np

from ..results import table
from .formulas import PROBLEMS
from .shares import LIBRARIES, share_of
from .tables import TABLES

FAIR, POOR = 0.85, 0.6


def main(parts):
    names = [name for name in PROBLEMS if not parts or any(part in name for part in parts)]
    columns = [(library, source) for library in LIBRARIES for source in TABLES]
    shares = np.array(
        [
            [share_of(LIBRARIES[library], PROBLEMS[name], TABLES[source]) for library, source in columns]
            for name in names
        ]
    )
    cells = [["" if np.isnan(share) else f"{share:.2f}" for share in row] for row in shares]
    rows = [[f"`{name}`", *row] for name, row in zip(names, cells, strict=True)]
    print(table(["Formula", *(f"{library}, {source}" for library, source in columns)], rows), end="\n\n")
    for library, own in zip(LIBRARIES, np.split(shares, len(LIBRARIES), axis=1), strict=True):
        print(
            f"{library}: the median is {np.nanmedian(own):.3f}. Of {np.isfinite(own).sum()} pairs, "
            f"{(own < FAIR).sum()} are below {FAIR}, and {(own < POOR).sum()} below {POOR}."
        )


if __name__ == "__main__":
    np.seterr(over="ignore")  # some of the rivals diverge
    main(sys.argv[1:])
