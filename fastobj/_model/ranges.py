"""Ranges of allowed values, as data that kernels check and messages quote."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Range:
    """Finite numbers between two bounds, which belong to it unless they are open."""

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    # Loops compare with the bounds alone. Formulas enforce these two, by giving NaN or infinity.
    whole: bool = False
    nonzero: bool = False
    # The lowest and highest float32 inside.
    bounds: tuple[float, float] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            low, high = np.float32(self.low), np.float32(self.high)
        lowest = np.nextafter(low, high) if self.open_low or math.isinf(low) else low
        highest = np.nextafter(high, low) if self.open_high or math.isinf(high) else high
        object.__setattr__(self, "bounds", (float(lowest), float(highest)))

    def holds(self, values: Any) -> Any:
        """Whether each value is inside, once rounded to the float32 that kernels will see."""
        with np.errstate(over="ignore"):
            values = np.asarray(values, np.float32)
        inside = (values >= self.bounds[0]) & (values <= self.bounds[1])
        return inside & ((values == np.rint(values)) | (not self.whole)) & ((values != 0) | (not self.nonzero))

    def __str__(self) -> str:
        if self.whole and self.high == self.low + 1:
            return f"{self.low:g} or {self.high:g}"
        noun = "a whole number" if self.whole else "a finite number"
        if math.isfinite(self.low) and math.isfinite(self.high):
            return f"{noun} in {'[('[self.open_low]}{self.low:g}, {self.high:g}{'])'[self.open_high]}"
        if math.isfinite(self.low):
            return f"{noun} {'>' if self.open_low else '>='} {self.low:g}"
        if math.isfinite(self.high):
            return f"{noun} {'<' if self.open_high else '<='} {self.high:g}"
        return f"{noun} other than 0" if self.nonzero else noun


FINITE = Range()
NONZERO = Range(nonzero=True)
NON_NEGATIVE = Range(0)
POSITIVE = Range(0, open_low=True)
ABOVE_MINUS_ONE = Range(-1, open_low=True)
PROBABILITY = Range(0, 1)
STRICT_PROBABILITY = Range(0, 1, open_low=True, open_high=True)
BINARY = Range(0, 1, whole=True)
CLASS = Range(0, whole=True)


@lru_cache
def classes(count: int) -> Range:
    return Range(0, count - 1, whole=True)
