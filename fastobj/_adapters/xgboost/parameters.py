"""XGBoost's parameters that an objective affects, and how a booster is configured."""

import json
from typing import Any

from ..._training.constant_model import SplitLimits
from ..objective_parameters import ObjectiveParameter
from . import versions

_RANKING = ("ndcg", "map", "pre")
RANKING_DEPTH = "lambdarank_num_pair_per_sample"
OF_OBJECTIVES = (
    ObjectiveParameter(("quantile_alpha",), None, {"Quantile": "alpha"}, ("quantile",)),
    ObjectiveParameter(("expectile_alpha",), None, {"Expectile": "alpha"}, ("expectile",)),
    ObjectiveParameter(("huber_slope",), 1.0, {"PseudoHuber": "delta"}, ("mphe",)),
    ObjectiveParameter(("tweedie_variance_power",), 1.5, {"Tweedie": "power"}),
    ObjectiveParameter(("aft_loss_distribution",), "normal", {"AFT": "distribution"}, ("aft-nloglik",)),
    ObjectiveParameter(("aft_loss_distribution_scale",), 1.0, {"AFT": "scale"}, ("aft-nloglik",)),
    ObjectiveParameter(("ndcg_exp_gain",), True, {"LambdaRank": "exp_gain"}, _RANKING),
    ObjectiveParameter(("lambdarank_pair_method",), "topk", metrics=_RANKING, binds=("LambdaRank",)),
    ObjectiveParameter((RANKING_DEPTH,), None, {"LambdaRank": "k"}, _RANKING),
    ObjectiveParameter(("lambdarank_normalization",), True),
    ObjectiveParameter(("lambdarank_score_normalization",), True),
    ObjectiveParameter(("lambdarank_unbiased",), False),
    ObjectiveParameter(("lambdarank_bias_norm",), 1.0),
)
# Where XGBoost starts if it is told not to fit a start.
UNFITTED_BASE_SCORE = 0.5


def sketches_by_hessian(learner: dict[str, Any]) -> bool:
    """Whether it is `approx`, however the user asked for that."""
    booster = json.dumps(learner["gradient_booster"])
    return "approx" in booster or "grow_histmaker" in booster


def of_trees(learner: dict[str, Any]) -> dict[str, str] | None:
    """The parameters of the trees. None for a model that has none."""
    booster = learner["gradient_booster"]
    return None if booster["name"] == "gblinear" else booster.get("gbtree", booster)["tree_train_param"]


def of_linear_updater(learner: dict[str, Any]) -> dict[str, str]:
    """`gblinear` goes back to the defaults of these whenever it gets parameters that leave them out."""
    booster = learner["gradient_booster"]
    groups = booster["updater"].values() if booster["name"] == "gblinear" else ()
    return {name: value for group in groups for name, value in group.items()}


def drops_trees(learner: dict[str, Any]) -> bool:
    dart = learner["gradient_booster"].get("dart_train_param", {})
    return any(float(dart.get(name, 0)) for name in ("rate_drop", "one_drop"))


def takes_constants(learner: dict[str, Any]) -> bool:
    """Whether it is linear, or has trees with one number in each leaf."""
    return of_trees(learner) is None or learner["learner_train_param"]["multi_strategy"] != "multi_output_tree"


def has_a_start_for_each_output(learner: dict[str, Any]) -> bool:
    """`gblinear` stores a base score for each, but gives them all the first."""
    return versions.BASE_SCORE_PER_OUTPUT and of_trees(learner) is not None


def split_limits(learner: dict[str, Any]) -> SplitLimits | None:
    if (trees := of_trees(learner)) is None:
        return None
    penalties = {name: float(trees[name]) for name in ("gamma", "reg_alpha")}
    return SplitLimits(("min_child_weight", float(trees["min_child_weight"])), penalties)


def learning_rate(learner: dict[str, Any]) -> float:
    return float((of_trees(learner) or of_linear_updater(learner)).get("eta", 0))


def restraints(learner: dict[str, Any]) -> list[str]:
    """The parameters that the user has set, and with which a model may rightly gain nothing."""
    if (trees := of_trees(learner)) is None:
        return ["the linear booster"]
    neutral = {"gamma": "0", "reg_alpha": "0", "subsample": "1", "monotone_constraints": "()"}
    return [f"{name}={trees[name]}" for name, value in neutral.items() if trees[name] != value]
