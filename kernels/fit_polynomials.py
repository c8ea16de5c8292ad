"""Fit the polynomials behind the vector math, and write `fastobj_kernels/math/coefficients.py`.

Each interpolates at Chebyshev nodes, which is within a small factor of the minimax polynomial.
Run `python kernels/fit_polynomials.py` after changing a length; it needs mpmath.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

TARGET = Path(__file__).parent / "fastobj_kernels" / "math" / "coefficients.py"


def _scaled_mills(t: mp.mpf) -> mp.mpf:
    if t == 1:
        return mp.mpf(1)
    x = 5 * (1 + t) / (1 - t)
    return (x + 5) * mp.ncdf(-x) / mp.npdf(x)


def _student_constant(square: mp.mpf) -> mp.mpf:
    half = 1 / (2 * mp.sqrt(square))
    return 2 * half * (mp.loggamma(half) - mp.loggamma(half + 0.5) + mp.log(half) / 2)


def source() -> str:
    """The text of the coefficient module."""
    lines = ['"""Polynomials by float width, highest power first. Written by `kernels/fit_polynomials.py`."""']
    with mp.workdps(120):
        # The exponential's interval is a little lopsided, so that no node falls on the 0/0 at its centre.
        fits = [
            ("EXP", "(exp(r) - 1 - r) / r^2 for |r| <= ln(2)/2", lambda r: (mp.expm1(r) - r) / r**2,
             (-0.3466, 0.3467), {32: 5, 64: 11}),
            ("LOG", "(ln(1 + f) - f) / f^2 for sqrt(1/2) <= 1 + f <= sqrt(2)", lambda f: (mp.log1p(f) - f) / f**2,
             (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1), {32: 8, 64: 20}),
            ("ARCTAN", "(arctan(x) - x) / x^3 in z = x^2, for z <= 1", lambda z: (mp.atan(z**0.5) / z**0.5 - 1) / z,
             (0, 1), {32: 9, 64: 20}),
            ("MILLS", "(x + 5) times the normal's Mills ratio, in t = (x - 5) / (x + 5), for x >= 0", _scaled_mills,
             (-1, 1), {32: 11, 64: 24}),
            ("ERF", "erf(x) / x in z = x^2, for z <= 1", lambda z: mp.erf(z**0.5) / z**0.5,
             (0, 1), {32: 7, 64: 13}),
            ("LOG_GAMMA", "ln Gamma(2 + t) / t for |t| <= 1/2", lambda t: mp.loggamma(2 + t) / t,
             (-0.5, 0.5001), {32: 10, 64: 19}),
            ("SINE", "sin(pi t) / t in z = t^2, for |t| <= 1/2", lambda z: mp.sinpi(z**0.5) / z**0.5,
             (0, 0.25), {32: 5, 64: 9}),
            ("STUDENT", "n (ln Gamma(n/2) - ln Gamma(n/2 + 1/2) + ln(n/2) / 2) in z = 1/n^2, for n >= 2",
             _student_constant, (0, 0.25), {32: 7}),
        ]  # fmt: skip
        for name, meaning, function, interval, lengths in fits:
            lines += ["", f"# {meaning}", f"{name} = {{"]
            for width, length in lengths.items():
                rounded = np.array(mp.chebyfit(function, interval, length, asc=True)[::-1], dtype=f"float{width}")
                lines += [f"    {width}: (", *(f"        {value!s}," for value in rounded), "    ),"]
            lines.append("}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TARGET.write_text(source())
