"""The built-in objectives that store a loss's link in a model, and the parameters that go with them.

Under `obj=` a carrier applies its link at prediction, reads `base_score` through it, and does nothing else.
A model of several outputs for one label predicts margins, so there an attribute says what they mean.
"""

import json
import math
from functools import lru_cache
from typing import Any

import numpy as np
import xgboost

from ... import distributions
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.immutable import public_name
from ..._model.links import ELEMENTWISE, LOG, Link, OutputLinks, Task
from ..._passes.reading import read_dataset
from .. import settings, stored_loss
from . import internals, versions
from .parameters import of_linear_updater

# For each link, the objectives that apply it; then the carrier, unless the loss has a twin among them.
_OBJECTIVES = {
    "identity": (
        "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror",
        "reg:quantileerror", "reg:expectileerror", "binary:logitraw", "rank:ndcg", "rank:map", "rank:pairwise",
    ),
    "log": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "logit": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
}  # fmt: skip
_CARRIERS = {
    "identity": "reg:squarederror",
    "log": "reg:tweedie",
    "logit": "binary:logistic",
    "softmax": "multi:softprob",
}
OF_MARGINS = _CARRIERS["identity"]
# The identity's carrier declares a constant Hessian, so that `approx` sketches only once. This one does not.
_CARRIER_OF_VARYING_HESSIAN = "reg:pseudohubererror"
# With several alphas it adds up its outputs, so that none lies below the one before.
_CUMULATIVE = "reg:expectileerror"
# Those that a user may prefer for what they predict or report, and that change nothing in training.
HARMLESS_OBJECTIVES = ("multi:softmax", "reg:logistic")
# A base score is a float32 on the prediction's scale, and most carriers keep it 1e-6 from the link's edge.
_NEAR_THE_EDGE, _NEAR_OVERFLOW = 13.82, 85.0
_UNCLIPPED = ("reg:gamma", "survival:aft", "survival:cox")
# Under the log link their labels may be of any size, so they need a carrier that does not clip.
_OF_AMOUNTS = (
    "Gamma", "SquaredLogError", "SquaredPercentageError", "AbsolutePercentageError", "AbsoluteError", "Quantile",
)  # fmt: skip
_OF_ANY_CARRIER = ("disable_default_eval_metric", "max_delta_step", "num_class", "num_target")
_OUTPUTS = "fastobj_outputs"


def require_link(loss: Loss, objective: str, source: str) -> None:
    link = describe(loss).link.name
    if objective not in _OBJECTIVES[link]:
        raise ValueError(
            f"{loss} has the {link} link, but {source} {objective!r}, which has another. "
            f"Objectives with this link: {', '.join(_OBJECTIVES[link])}"
        )


def omits(loss: Loss, objective: str) -> bool:
    """Whether a model with this objective predicts margins, although the loss has a link."""
    return describe(loss).link.name != "identity" and objective in _OBJECTIVES["identity"]


def require_link_kept(booster: xgboost.Booster, xgb_model: Any) -> None:
    """Check a booster that continues a model under a new objective, through which XGBoost reads its start anew."""
    learner = learner_config(booster)
    before, now = learner_config(xgb_model)["objective"]["name"], learner["objective"]["name"]
    if link_of(before) != link_of(now):
        raise ValueError(
            f"the model to continue has the objective {before!r}, but the parameters ask for {now!r}, which has "
            "another link. Leave the objective out"
        )
    if not isinstance(xgb_model, xgboost.Booster):
        # Opening the file has seeded the random numbers that all boosters of a thread share. A change seeds them again.
        seed = int(learner["generic_param"]["seed"])
        for value in (seed + 1, seed):
            booster.set_param(of_linear_updater(learner) | {"seed": value})
            booster.save_config()


def neutral_parameters(objective: str) -> dict[str, Any]:
    """Parameters that take back what this objective has set by itself in a booster."""
    return {"max_delta_step": 0} if objective == "count:poisson" and not versions.BOUNDED_HESSIANS else {}


def require_version(loss: Loss) -> None:
    if describe(loss).outputs.names and not versions.BASE_SCORE_PER_OUTPUT:
        raise ValueError(
            f"{loss}: several outputs for one label need XGBoost 3.1 or later; earlier versions give them all one "
            "start value. Upgrade, or use fastobj.lightgbm.train"
        )


def link_of(objective: Any) -> str:
    """The name of the link between a built-in objective's margins and its predictions.

    One that is not listed, such as `binary:hinge`, has a link of its own, which goes by its name.
    """
    unlisted = objective if isinstance(objective, str) else "identity"
    return next((link for link, names in _OBJECTIVES.items() if objective in names), unlisted)


def is_risk(objective: Any) -> bool | None:
    return {"survival:cox": True, "survival:aft": False}.get(objective) if isinstance(objective, str) else None


def with_common_carrier(params: dict[str, Any]) -> dict[str, Any]:
    """A loss's parameters, for a booster that does not sketch by the Hessian. More tools know this carrier."""
    return (
        params | {"objective": _CARRIERS["identity"]} if params["objective"] == _CARRIER_OF_VARYING_HESSIAN else params
    )


def as_booster(model: Any) -> xgboost.Booster:
    """A booster from anything that `xgb_model=` accepts."""
    if hasattr(model, "get_booster"):
        return model.get_booster()
    return model if isinstance(model, xgboost.Booster) else xgboost.Booster(model_file=model)


def learner_config(model: Any) -> dict[str, Any]:
    return internals.parsed(as_booster(model).save_config())["learner"]


def link_of_model(model: Any) -> str:
    return link_of(learner_config(model)["objective"]["name"])


def applied_by(booster: xgboost.Booster, margins: np.ndarray) -> np.ndarray | None:
    """What the booster would predict from these margins. None for the objectives of classes."""
    carrier = learner_config(booster)["objective"]["name"]
    if carrier == "reg:quantileerror" and margins.ndim > 1:
        return np.sort(margins, axis=1)
    if link_of(carrier) == "log":
        return np.exp(margins)
    return margins if link_of(carrier) == "identity" else None


def store_outputs(booster: xgboost.Booster, link: Link) -> None:
    text = None
    if link.outputs.names:
        constants = {"constants": link.family.constants} if link.family and link.family.constants else {}
        text = json.dumps({"distribution": link.family and link.family.name, "links": link.names_of_links} | constants)
    booster.set_attr(**{_OUTPUTS: text})


def link_of_outputs(booster: xgboost.Booster) -> Link | None:
    return None if (text := booster.attr(_OUTPUTS)) is None else _link_in(text)


@lru_cache(64)
def _link_in(text: str) -> Link:
    stored = json.loads(text)
    if stored["distribution"] in distributions.__all__:
        return describe(getattr(distributions, stored["distribution"])()).link
    links = {name: ELEMENTWISE[link] for name, link in stored["links"].items()}
    if stored["distribution"] is None:
        return OutputLinks.of(links)
    from ..._model import scipy_families  # on first use, as SciPy is slow to import

    name = stored["distribution"].removeprefix(scipy_families.PREFIX)
    return OutputLinks.of(links, scipy_families.family_of(name, links, stored.get("constants", {})))


def count_outputs(params: dict[str, Any]) -> int:
    return max(int(params.get(name, 1)) for name in ("num_class", "num_target"))


def predicts_class_probabilities(model: Any) -> bool:
    return learner_config(model)["objective"]["name"] == _CARRIERS["softmax"]


def parameters(loss: Loss, dtrain: xgboost.DMatrix, xgb_model: Any) -> dict[str, Any]:
    """What `Loss.params` returns."""
    if not isinstance(dtrain, xgboost.DMatrix):
        raise TypeError(f"{loss}: params() takes an xgboost.DMatrix, got {type(dtrain).__name__}")
    require_version(loss)
    if xgb_model is not None:
        return for_continuing(loss, as_booster(xgb_model))
    params, unstored = for_starting(loss, describe(loss).start(read_dataset(describe(loss), dtrain)))
    if unstored.any():
        raise unstorable(loss, unstored, "Use fastobj.train, which puts it into the first trees")
    return params


def unstorable(loss: Loss, start: np.ndarray, cure: str) -> ValueError:
    return ValueError(
        f"{loss}: XGBoost's base_score cannot store the start value, a margin of {start[start != 0][0]:.3g}. {cure}, "
        "or change the units of the labels or of the offset"
    )


def require_storable(loss: Loss, carrier: str, base_score: Any) -> None:
    """Refuse a user's `base_score` that XGBoost would clip."""
    link = describe(loss).link
    if link_of(carrier) in ("log", "logit"):
        margins = np.atleast_1d(link.invert(np.asarray(base_score, np.float64)))
        if (unstored := np.where(_can_store(link, carrier, margins), 0, margins)).any():
            raise unstorable(loss, unstored, "Leave base_score out")


def _for_outputs(loss: Loss, n_outputs: int) -> dict[str, Any]:
    objective = describe(loss)
    params: dict[str, Any] = {"objective": _CARRIERS[objective.link.name], "disable_default_eval_metric": 1}
    longest_leaf = versions.POISSON_STEP if objective.has_poisson_step else objective.kind.longest_leaf
    return params | ({"max_delta_step": longest_leaf} if longest_leaf else {}) | _particular_to(loss, n_outputs)


def for_continuing(loss: Loss, booster: xgboost.Booster, *, stores_link: bool = True) -> dict[str, Any]:
    """The parameters with which a loss goes on with a model, which may be one that is to predict margins."""
    objective, learner = describe(loss), learner_config(booster)
    carrier, n_outputs = learner["objective"]["name"], count_outputs(learner["learner_model_param"])
    settings.require_same_outputs(loss, link_of_outputs(booster))
    if stores_link:
        require_link(loss, carrier, "the model to continue has the objective")
    if carrier == _CUMULATIVE and n_outputs > 1:
        raise ValueError(
            f"{loss} has the identity link, but the model to continue has the objective {_CUMULATIVE!r} with "
            "several alphas, whose predictions are not its margins"
        )
    if objective.outputs.names and n_outputs != len(objective.link.parts):
        raise ValueError(f"{loss} has {len(objective.link.parts)} outputs, but the model to continue {n_outputs}")
    stored_loss.require_same_link(loss, booster, link_of(carrier))
    return _for_outputs(loss, n_outputs) if stores_link else _without_link(_for_outputs(loss, n_outputs))


def for_starting(
    loss: Loss, margins: np.ndarray, *, stores_link: bool = True, is_linear: bool = False
) -> tuple[dict[str, Any], np.ndarray]:
    """The parameters of a new model that starts at these margins, and those of them that it cannot hold, or else 0."""
    objective, params = describe(loss), _for_outputs(loss, len(margins))
    if is_linear and len(margins) > 1:  # it would give every output the first one's base score
        params = params if stores_link else _without_link(params)
        at_zero = _base_score(objective.link, np.zeros(())) if stores_link else 0
        return params | {"base_score": float(at_zero)}, margins
    starts = margins if len(margins) > 1 and versions.BASE_SCORE_PER_OUTPUT else margins.mean()
    unstored = np.where(_can_store(objective.link, params["objective"], starts), 0, starts)
    base_score = _base_score(objective.link, starts - unstored)
    if stores_link:
        return params | {"base_score": base_score.tolist()}, np.broadcast_to(unstored, margins.shape)
    as_margin = np.vectorize(_as_margin)(base_score, objective.link.name) + unstored
    return _without_link(params) | {"base_score": as_margin.tolist()}, np.zeros(len(margins))


def _can_store(link: Link, carrier: str, margins: np.ndarray) -> Any:
    if link.name == "log":
        return (margins >= -(_NEAR_OVERFLOW if carrier in _UNCLIPPED else _NEAR_THE_EDGE)) & (margins <= _NEAR_OVERFLOW)
    return link.name != "logit" or np.abs(margins) <= _NEAR_THE_EDGE


def _without_link(params: dict[str, Any]) -> dict[str, Any]:
    bare = {name: value for name, value in params.items() if name in _OF_ANY_CARRIER}
    return bare | {"objective": _CARRIER_OF_VARYING_HESSIAN}


def _as_margin(base_score: float, link: str) -> float:
    """The margin that a carrier makes of it, in float32. The last bit can decide a split, whatever the link."""
    score = np.float32(base_score)
    if link == "logit":
        return -math.log(1 / score - 1)
    return math.log(score) if link == "log" else base_score


def _base_score(link: Link, start: np.ndarray) -> Any:
    if link.name == "log":  # also for quantiles, which are not to be sorted here
        return np.exp(start)
    if link.joint:  # XGBoost inverts only links that work cell by cell
        return start
    # It refuses a probability that rounds to 1 in float32.
    return np.minimum(link.apply_exactly(start), 1 - 2.0**-24 if link.task is Task.BINARY else np.inf)


def _particular_to(loss: Loss, n_outputs: int) -> dict[str, Any]:
    link, given, name = describe(loss).link, describe(loss).parameters, public_name(loss)
    if link.task is Task.MULTICLASS:
        return {"num_class": n_outputs}
    if link.outputs.names:
        return {"objective": _CARRIER_OF_VARYING_HESSIAN, "num_target": n_outputs}
    if link.outputs.levels:
        if not versions.SORTS_QUANTILES:
            raise ValueError(
                f"{loss}: several alphas in one model need XGBoost 3.4 or later; earlier versions refit the "
                "leaves and let quantiles cross. Upgrade, or train one model for each alpha"
            )
        alphas = list(link.outputs.levels)
        if link.name == "log":
            return {"objective": "reg:gamma", "num_target": len(alphas)}
        # A booster that has already predicted no longer counts its outputs from the alphas.
        return {"objective": "reg:quantileerror", "quantile_alpha": alphas, "num_target": len(alphas)}
    if name == "AFT":  # the only one under which `aft-nloglik` gets the margins that it wants
        return {
            "objective": "survival:aft",
            "aft_loss_distribution": given["distribution"],
            "aft_loss_distribution_scale": given["scale"],
        }
    if name == "Cox":
        return {"objective": "survival:cox"}
    if name == "LambdaRank":
        return {"objective": f"rank:{given['metric']}"}
    if link.name == "identity" and name != "SquaredError":
        return {"objective": _CARRIER_OF_VARYING_HESSIAN}
    if name in _OF_AMOUNTS or (link == LOG and n_outputs > 1 and not versions.COUNTS_TAKE_TARGETS):
        return {"objective": "reg:gamma"}
    if name == "Poisson":
        return {"objective": "count:poisson"}
    return {"tweedie_variance_power": given["power"]} if name == "Tweedie" else {}


def bare_margins(n_outputs: int) -> dict[str, Any]:
    """Parameters for a booster of so many margins that starts at 0, whatever its matrix's labels are."""
    several = {"objective": _CARRIERS["softmax"], "num_class": n_outputs}
    return {"base_score": 0.0} | (several if n_outputs > 1 else {})
