"""Every operation that can be traced: its name, the code that computes it, and its derivative.

Names are NumPy's or SciPy's. Stored losses hold them, so none can change.
"""

import math
import operator
from functools import partial
from typing import NamedTuple

from fastobj_kernels.loops.fused import Emitter
from fastobj_kernels.math import gamma_functions, special, trigonometry, vector_math
from fastobj_kernels.math.lane import FLOATS, Lane, where

from . import rules
from .algebra import COMPARISONS, MINUS_ONE, ONE, add, apply, divide, multiply, negative, subtract
from .nodes import number
from .rules import Rule, slope, unless_zero


class Operation(NamedTuple):
    emit: Emitter
    # With none, only `jit` takes the operation.
    derivative: Rule | None = None
    takes_integers: bool = False
    # Whether it is among the NumPy functions that a refusal offers instead.
    listed: bool = False
    # Whether it gives NumPy's result for every argument, as `jit` needs.
    is_unlimited: bool = True


def _function(emit: Emitter, derivative: Rule, takes_integers: bool = False) -> Operation:
    return Operation(emit, derivative, takes_integers, listed=True)


def _periodic(emit: Emitter, derivative: Rule) -> Operation:
    return Operation(emit, derivative, listed=True, is_unlimited=False)


def _operator(emit: Emitter, derivative: Rule) -> Operation:
    return Operation(emit, derivative, takes_integers=True)


def _comparison(symbol: str) -> Operation:
    return _operator(lambda a, b: a.compare(symbol, b), rules.flat)


def _is_nan(x: Lane) -> Lane:
    return x.compare("!=", x)


# A `slope` is that of f at x, given the node f(x) too.
OPERATIONS = {
    "add": _operator(operator.add, rules.linear),
    "subtract": _operator(operator.sub, rules.linear),
    "multiply": _operator(operator.mul, rules.product),
    "negative": _operator(operator.neg, slope(lambda x, f: MINUS_ONE)),
    "divide": Operation(operator.truediv, rules.quotient),
    "power": Operation(vector_math.power, rules.of_power),
    **{name: _comparison(symbol) for name, symbol in COMPARISONS.items()},
    "bitwise_and": _operator(operator.and_, rules.flat),
    "bitwise_or": _operator(operator.or_, rules.flat),
    "bitwise_xor": _operator(operator.xor, rules.flat),
    "invert": _operator(operator.invert, rules.flat),
    "where": _operator(where, rules.chosen),
    "absolute": _function(operator.abs, rules.of_absolute, takes_integers=True),
    "arcsinh": _function(vector_math.arcsinh, slope(lambda x, f: divide(ONE, apply("cosh", f)))),
    "arctan": _function(vector_math.arctan, slope(lambda x, f: divide(ONE, add(ONE, multiply(x, x))))),
    "cos": _periodic(trigonometry.cos, slope(lambda x, f: negative(apply("sin", x)))),
    "cosh": _function(vector_math.cosh, slope(lambda x, f: apply("sinh", x))),
    "exp": _function(vector_math.exp, slope(lambda x, f: f)),
    "expm1": _function(vector_math.expm1, slope(lambda x, f: apply("exp", x))),
    "floor": _function(partial(Lane.llvm, name="floor"), rules.flat),
    "isnan": _function(_is_nan, rules.flat),
    "log": _function(vector_math.log, slope(lambda x, f: divide(ONE, x))),
    "log10": _function(vector_math.log10, slope(lambda x, f: multiply(number(1 / math.log(10)), divide(ONE, x)))),
    "log1p": _function(vector_math.log1p, slope(lambda x, f: divide(ONE, add(ONE, x)))),
    "log2": _function(vector_math.log2, slope(lambda x, f: multiply(number(1 / math.log(2)), divide(ONE, x)))),
    "logaddexp": _function(vector_math.logaddexp, rules.of_logaddexp),
    "maximum": _function(lambda a, b: where((a > b) | _is_nan(a), a, b), rules.of_maximum, takes_integers=True),
    "minimum": _function(lambda a, b: where((a < b) | _is_nan(a), a, b), rules.of_minimum, takes_integers=True),
    "sign": _function(lambda x: where(x > 0, 1, where(x < 0, -1, abs(x))), rules.flat, takes_integers=True),
    "sin": _periodic(trigonometry.sin, slope(lambda x, f: apply("cos", x))),
    "sinh": _function(vector_math.sinh, slope(lambda x, f: apply("cosh", x))),
    "sqrt": _function(vector_math.sqrt, slope(lambda x, f: unless_zero(x, multiply(number(0.5), divide(ONE, f))))),
    "tanh": _function(vector_math.tanh, slope(lambda x, f: subtract(ONE, multiply(f, f)))),
    "expit": Operation(vector_math.sigmoid, slope(lambda x, f: multiply(f, subtract(ONE, f)))),
    "betaln": Operation(gamma_functions.betaln, rules.of_betaln),
    "digamma": Operation(gamma_functions.digamma, slope(lambda x, f: apply("trigamma", x))),
    "erf": Operation(special.erf, slope(lambda x, f: rules.slope_of_erf(x))),
    "erfc": Operation(special.erfc, slope(lambda x, f: negative(rules.slope_of_erf(x)))),
    "gammaln": Operation(gamma_functions.gammaln, slope(lambda x, f: apply("digamma", x))),
    "log_expit": Operation(special.log_expit, slope(lambda x, f: apply("expit", negative(x)))),
    "log_ndtr": Operation(special.log_ndtr, slope(lambda x, f: apply("log_ndtr_slope", x))),
    "logit": Operation(special.logit, slope(lambda x, f: divide(ONE, multiply(x, subtract(ONE, x))))),
    "ndtr": Operation(special.ndtr, slope(lambda x, f: rules.normal_density(x))),
    "xlogy": Operation(special.xlogy, rules.of_xlogy),
    # Only derivatives and the softmax have these.
    "digamma_rise": Operation(gamma_functions.digamma_rise, rules.of_digamma_rise),
    "log_ndtr_slope": Operation(special.log_ndtr_slope, slope(rules.bend_of_log_ndtr)),
    "positive_trigamma": Operation(gamma_functions.positive_trigamma),
    "saturating_exp": Operation(vector_math.saturating_exp),
    "tetragamma": Operation(gamma_functions.tetragamma),
    "trigamma": Operation(gamma_functions.trigamma, slope(lambda x, f: apply("tetragamma", x))),
    # `algebra` recognises these two, however they are spelt.
    "log_cosh": Operation(vector_math.log_cosh, slope(lambda x, f: apply("tanh", x))),
    "softplus": Operation(vector_math.softplus, slope(lambda x, f: apply("expit", x))),
    **{name: Operation(partial(Lane.llvm, name=name)) for name in ("ceil", "rint")},
    "isfinite": Operation(lambda x: abs(x) < math.inf),
    # For a number that is compared with float32 data, in a formula that runs in float64.
    "in_float32": Operation(lambda x: x.convert(FLOATS[32]).convert(x.value.type)),
}

# Those that users find in `scipy.special`.
FROM_SCIPY = ("expit", "log_expit", "logit", "xlogy", "gammaln", "digamma", "betaln", "erf", "erfc", "ndtr", "log_ndtr")

# Other ufuncs that come down to those above.
ALIASES = {
    "fabs": "absolute", "logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor",
    "logical_not": "invert", "psi": "digamma",
}  # fmt: skip
FIXED_POWERS = {"positive": 1, "square": 2, "reciprocal": -1}
# What NumPy's arithmetic means on truth values.
ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}
