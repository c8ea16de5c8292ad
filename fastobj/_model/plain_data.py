"""The data that JSON holds, within limits, and the reading of it.

`docs/contributing/stored-formats.md` describes the format.
"""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MAX_DEPTH = 32
MAX_VALUES = 5_000_000
MAX_CHARACTERS = 10_000
# JSON has no words for these.
_NOT_FINITE = ("inf", "-inf", "nan")
# PyYAML reads such a number as text, unless it has both a point and a signed exponent.
_WITH_AN_EXPONENT = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+", re.ASCII)
_NOUNS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a dictionary",
    type(None): "null",
}
_REQUIRED: Any = object()


def quoted(value: Any) -> str:
    return f"{value!r:.80}"


def plain_copy(data: Any) -> Any:
    """Made of JSON's types alone. The limits also end a structure that holds itself, or one part many times over."""
    n_values = 0

    def copied(value: Any, depth: int) -> Any:
        nonlocal n_values
        n_values += 1
        if n_values > MAX_VALUES:
            raise ValueError(f"there are more values than the limit of {MAX_VALUES:,}")
        if type(value) is float or isinstance(value, str | bytes) or not isinstance(value, Mapping | Sequence):
            return _plain_scalar(value)
        if depth == MAX_DEPTH:
            raise ValueError(f"lists and dictionaries are nested beyond the limit of {MAX_DEPTH}")
        if isinstance(value, Mapping):
            return {_plain_key(key): copied(item, depth + 1) for key, item in value.items()}
        return [copied(item, depth + 1) for item in value]

    return copied(data, 0)


def _plain_scalar(value: Any) -> Any:
    if value is None or type(value) is float:
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        if len(value) > MAX_CHARACTERS:
            raise ValueError(f"the text {quoted(value)} is longer than the limit of {MAX_CHARACTERS:,} characters")
        return str(value)
    if isinstance(value, numbers.Integral):
        if abs(int(value)) > 1e300:
            raise ValueError("a whole number is beyond the limit of 1e300")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise ValueError(f"a value of the type {type(value).__name__} is no plain data")


def _plain_key(key: Any) -> str:
    """JSON writes a class's number as text."""
    if type(plain := _plain_scalar(key)) not in (str, int):
        raise ValueError(f"the key {quoted(key)} must be text")
    return str(plain)


def written_number(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def with_numbers(value: Any) -> Any:
    """A value in the place of numbers, with any that came as text such as "1e-3" read."""
    if type(value) is list:
        return [*map(with_numbers, value)]
    if type(value) is dict:
        return {key: with_numbers(item) for key, item in value.items()}
    return float(value) if type(value) is str and _WITH_AN_EXPONENT.fullmatch(value) else value


def read_number(written: Any) -> float:
    written = with_numbers(written)
    if type(written) not in (int, float) and written not in _NOT_FINITE:
        raise ValueError(f"{quoted(written)} is no number")
    return float(written)


class Entries:
    """The entries of one plain dictionary, which its reader takes one by one."""

    def __init__(self, data: Any) -> None:
        if type(data) is not dict:
            raise ValueError(f"expected a dictionary such as {{'name': 'Huber', 'delta': 2}}, got {quoted(data)}")
        self.left, self._known = dict(data), list[str]()

    def take(self, key: str, *types: type, default: Any = _REQUIRED) -> Any:
        """Null is allowed where the default is None."""
        self._known.append(key)
        value = self.left.pop(key, default)
        if value is _REQUIRED:
            raise ValueError(f"the entry {key!r} is missing")
        if value is not default and type(value) not in types:
            raise ValueError(f"{key!r} must be {' or '.join(map(_NOUNS.__getitem__, types))}, got {quoted(value)}")
        return value

    def take_numbers(self, key: str, *types: type, default: Any = _REQUIRED) -> Any:
        if key in self.left:
            self.left[key] = with_numbers(self.left[key])
        return self.take(key, *types, default=default)

    def require_all_taken(self, owner: str) -> None:
        if self.left:
            raise ValueError(f"{owner} has no parameter {quoted(min(self.left))}; it takes {self._known}")
