"""XGBoost's built-in metrics beside one of our losses. Those that it would get wrong, or slowly, are computed here."""

from typing import Any, NamedTuple

import xgboost

from ... import metrics
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.immutable import public_name
from ..._model.links import Task
from ..._training.evaluation import LoggedMetric
from .. import built_in_metrics as formulas
from ..built_in_metrics import traced
from ..objective_parameters import parsed
from .c_api import view_of_boundaries
from .carriers import learner_config

# These are the same on margins: they only order rows, or want the logarithm of a time.
_OF_TIMES = ("aft-nloglik", "interval-regression-accuracy")
_BLIND_TO_A_LINK = ("auc", "aucpr", "ams", "ndcg", "map", "pre", *_OF_TIMES)
_BLIND_TO_A_SOFTMAX = ("merror",)
_IN_THE_CATALOGUE = {
    "rmse": "RMSE", "rmsle": "RMSLE", "mae": "MAE", "mape": "MAPE", "logloss": "LogLoss", "mlogloss": "MultiLogLoss",
    "merror": "Accuracy", "gamma-deviance": "GammaDeviance",
}  # fmt: skip
_LIKELIHOODS = {"cox-nloglik": "Cox", "aft-nloglik": "AFT"}


def _twin_of(stored: Any, loss: Loss, has_queries: bool) -> Any:
    """Our metric with the value of one in a booster's configuration, or None."""
    name, _, argument = stored["name"].partition("@")

    def setting(group: str, key: str) -> Any:
        return parsed(stored[group][key])

    if name in _IN_THE_CATALOGUE:
        return getattr(metrics, _IN_THE_CATALOGUE[name])()
    if _LIKELIHOODS.get(name) == public_name(loss):
        return loss.metric()
    match name:
        case "quantile":  # XGBoost has rounded the loss's own levels
            own = describe(loss).parameters["alpha"] if public_name(loss) == "Quantile" else None
            return metrics.Pinball(alpha=own or setting("quantile_loss_param", "quantile_alpha"))
        case "expectile":
            return traced(formulas.expectile, alpha=setting("expectile_loss_param", "expectile_alpha"))
        case "mphe":
            return traced(formulas.pseudo_huber, slope=setting("pseudo_huber_param", "huber_slope"))
        case "error":
            return traced(formulas.error_rate, threshold=float(argument or 0.5))
        case "poisson-nloglik":
            return traced(formulas.poisson_with_factorial)
        case "gamma-nloglik":
            return traced(formulas.gamma)
        case "tweedie-nloglik":
            return traced(formulas.tweedie, power=float(argument))
        case "auc" if not has_queries and not describe(loss).link.task.counts_classes:
            return metrics.AUC()
        case "ndcg" | "map" if not argument.endswith("-"):
            gain = {"exp_gain": bool(setting("lambdarank_param", "ndcg_exp_gain"))} if name == "ndcg" else {}
            return getattr(metrics, name.upper())(k=int(argument) if argument else None, **gain)
    return None


class SeenByBuiltIns(NamedTuple):
    """The predictions that XGBoost would give its own metrics."""

    has_link: bool
    lacks_shift: bool
    lacks_start: bool
    # Whether it would go through all trees for them, in every round.
    is_slow: bool


class NamedMetrics:
    """The built-in metrics of one booster. Its configuration names them, also those of a model that is continued."""

    def __init__(
        self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, loss: Loss | None, seen: SeenByBuiltIns
    ) -> None:
        xgboost.Booster.eval_set(booster, [])  # which adds any default metric
        stored, self._has_queries = learner_config(booster)["metrics"], len(view_of_boundaries(dtrain)) > 0
        # For the training set, and for any other, whose margins XGBoost sees without the shift.
        self.of_training_set: list[LoggedMetric] = []
        self.of_others: list[LoggedMetric] = []
        # XGBoost computes all its metrics or none, so one without a twin leaves nothing to gain.
        self.are_for_speed = loss is not None and seen.is_slow and all(self._has_twin(one, loss) for one in stored)
        for one in stored if loss else ():
            self._add(one, loss, seen)  # type: ignore[arg-type]
        self.needs_xgboost = len(self.of_training_set) < len(stored)

    def _has_twin(self, stored: Any, loss: Loss) -> bool:
        try:
            formulas.in_place_of(stored["name"], _twin_of(stored, loss, self._has_queries), loss, "")
        except ValueError:
            return False
        return True

    def _add(self, stored: Any, loss: Loss, seen: SeenByBuiltIns) -> None:
        name, link = stored["name"], describe(loss).link
        blind = _BLIND_TO_A_SOFTMAX if link.task is Task.MULTICLASS else _BLIND_TO_A_LINK
        is_blind = name.partition("@")[0].rstrip("-") in blind
        lack = formulas.what_built_ins_lack(loss)
        if not (lack or seen.has_link or is_blind):
            lack = f"apply the {link.name} link, which fastobj.train or loss.params(dtrain) would give the model"
        needs_start = link.task is Task.MULTICLASS or not is_blind or name.startswith(_OF_TIMES)
        if not lack and seen.lacks_start and needs_start:
            lack = "see the start value, which this model gets at its end"
        if lack or self.are_for_speed or (seen.lacks_shift and not is_blind):
            convert = formulas.shortfall_from_one if name == "merror" else None
            twin = _twin_of(stored, loss, self._has_queries)
            self.of_others.append(formulas.in_place_of(name, twin, loss, lack or "see the shift", convert))
            self.of_training_set += self.of_others[-1:] if lack or self.are_for_speed else []
