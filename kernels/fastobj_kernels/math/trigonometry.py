"""Sine and cosine without branches or libm calls. Both compute in float64, whatever they are given."""

import math
from fractions import Fraction

from . import coefficients
from .lane import FLOATS, Lane, where

# Beyond this the result is NaN. Neighbouring float32 numbers are thousands of turns apart there.
LARGEST_ANGLE = 1e12
_PART_BITS = 13


def _parts_of_pi() -> list[float]:
    """They add up to π. All but the last have so few bits that their products with a count of half turns are exact."""
    # The sine of float64's π is what that lacks of the true one.
    rest, parts = Fraction(math.pi) + Fraction(math.sin(math.pi)), []
    for count in range(1, 5):
        unit = Fraction(4, 2 ** (_PART_BITS * count))
        parts.append(float(rest // unit * unit))
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


_PARTS_OF_PI = _parts_of_pi()


def _wave(x: Lane, lead: float) -> Lane:
    """sin(x + lead·π), as ±sin r, where r is what remains of the angle after whole half turns."""
    rest = angle = x.convert(FLOATS[64])
    half_turns = (angle * (1 / math.pi) + lead).llvm("rint")
    for part in _PARTS_OF_PI:
        rest = rest - (half_turns - lead) * part
    share = rest * (1 / math.pi)
    sine = share * (share * share).polynomial(coefficients.SINE[64])
    is_even = (0.5 * half_turns).llvm("floor").compare("==", 0.5 * half_turns)
    return where(abs(angle) <= LARGEST_ANGLE, where(is_even, sine, -sine), math.nan).convert(x.value.type)


def sin(x: Lane) -> Lane:
    return _wave(x, 0.0)


def cos(x: Lane) -> Lane:
    return _wave(x, 0.5)
