"""A family of `scipy.stats` by its name, whose parameters are the named outputs of a custom loss."""

import difflib
from collections.abc import Mapping
from functools import partial
from typing import Any

from scipy import stats

from .links import Family, Link

# Before a family's name in a model, so that it cannot be taken for one of ours.
PREFIX = "scipy.stats."


def named(name: Any) -> Any:
    """SciPy's own object."""
    known = {key: one for key, one in vars(stats).items() if isinstance(one, stats.rv_continuous | stats.rv_discrete)}
    if not isinstance(name, str) or name not in known:
        alike = difflib.get_close_matches(str(getattr(name, "name", name))[:80].lower(), known, n=1)
        raise ValueError(
            f"custom_loss: distribution must be the name of a family in scipy.stats, got {name!r:.80}"
            + (f". Did you mean {alike[0]!r}?" if alike else "")
        )
    return known[name]


def is_of_counts(name: str) -> bool:
    return isinstance(named(name), stats.rv_discrete)


def shapes_of(name: str) -> list[str]:
    """The parameters that have no default."""
    return (named(name).shapes or "").replace(",", " ").split()


def parameters_of(name: str) -> list[str]:
    """Those that a model may learn. A count's `loc` is a whole number, and has no gradient."""
    return shapes_of(name) + ([] if is_of_counts(name) else ["loc", "scale"])


def _frozen(of_scipy: Any, names: tuple[str, ...], *outputs: Any, **constants: float) -> Any:
    return of_scipy(**dict(zip(names, outputs, strict=True)), **constants)


def family_of(name: str, links: Mapping[str, Link], constants: Mapping[str, float]) -> Family:
    frozen = partial(_frozen, named(name), tuple(links), **constants)
    return Family(PREFIX + name, tuple(links.values()), frozen, None, {}, constants)
