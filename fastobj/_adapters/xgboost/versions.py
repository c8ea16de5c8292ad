"""Every way in which XGBoost's versions differ for fastobj."""

import re

import xgboost

_VERSION = tuple(int(part) for part in re.findall(r"\d+", xgboost.__version__)[:2])

# Before, a Dask worker leaves its rows in their order, whatever their `qid` is.
SORTS_BY_QUERY_ON_DASK = _VERSION >= (3, 0)
# Before, a model has one base score for all outputs.
BASE_SCORE_PER_OUTPUT = _VERSION >= (3, 1)
# Before, `get_label` gives the labels of several targets flat.
SHAPED_LABELS = _VERSION >= (3, 2)
# Before, the Poisson and Tweedie objectives take only one target.
COUNTS_TAKE_TARGETS = _VERSION >= (3, 2)
# Before, the quantile objective refits leaves even under `obj=`, and does not sort its predictions.
SORTS_QUANTILES = _VERSION >= (3, 4)
# The Hessians of the Poisson, gamma, Tweedie and softmax objectives bound each step by themselves.
BOUNDED_HESSIANS = _VERSION >= (3, 5)
# Before that, `count:poisson` caps each leaf at this, and multiplies its Hessian by the exponential of it.
POISSON_STEP = 0.7
# From 3.1 a model stores the names of its categories. A slice of it keeps them from 3.4.1.
SLICES_LOSE_CATEGORIES = (3, 1) <= _VERSION < (3, 5)
# Beside `base_margin` a booster keeps no margins, and goes through all its trees for each prediction.
FORGETS_GIVEN_MARGINS = _VERSION >= (3, 5)
