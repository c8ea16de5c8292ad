"""LightGBM's parameters: their aliases, and those that a loss takes over or cannot honour."""

from typing import Any

from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.immutable import public_name
from ..._model.links import Task
from ..._training.model import ModelFacts
from ..._training.starting import GivenMargins
from ...metrics._base import Metric
from .. import folds, settings, stored_loss
from ..objective_parameters import ObjectiveParameter, is_set, with_objective_parameters
from .datasets import boundaries_of

OBJECTIVE = ("objective", "objective_type", "app", "application", "loss")
METRIC = ("metric", "metrics", "metric_types")
NDCG = ("ndcg", "lambdarank", "rank_xendcg", "xendcg", "xe_ndcg", "xe_ndcg_mart", "xendcg_mart")
THREADS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")
_LINK_OF_OBJECTIVE = {
    "identity": ("regression", "regression_l2", "l2", "mean_squared_error", "mse", "l2_root", "root_mean_squared_error",
                 "rmse", "regression_l1", "l1", "mean_absolute_error", "mae", "huber", "fair", "quantile", "mape",
                 "mean_absolute_percentage_error", *NDCG[1:]),
    "log": ("poisson", "gamma", "tweedie"),
    "logit": ("binary", "cross_entropy", "xentropy"),
    "softmax": ("multiclass", "softmax"),
}  # fmt: skip
LEARNING_RATE = ("learning_rate", "shrinkage_rate", "eta")
_SEED = ("seed", "random_seed", "random_state")
_BOOSTING = ("boosting", "boosting_type", "boost")
_MONOTONE = ("monotone_constraints", "mc", "monotone_constraint", "monotonic_cst")
_EXACT_LEAVES = "quant_train_renew_leaf"
# These have few Hessians near 0, and learn more slowly with exact leaves.
_WITH_EVEN_HESSIANS = ("SquaredError", "Gamma")
# Those that a loss sets, unless the user has.
SET_BY_A_LOSS = ("max_delta_step", _EXACT_LEAVES)
NOTHING = ("", "none", "null", "na", "custom")
_OF_OBJECTIVES = (
    ObjectiveParameter(("alpha",), 0.9, {"Quantile": "alpha", "Huber": "delta"}, ("quantile", "huber")),
    ObjectiveParameter(("fair_c",), 1.0, {"Fair": "delta"}, ("fair",)),
    ObjectiveParameter(("tweedie_variance_power",), 1.5, {"Tweedie": "power"}, ("tweedie",)),
    ObjectiveParameter(("poisson_max_delta_step",), 0.7),
    ObjectiveParameter(("sigmoid",), 1.0),
    ObjectiveParameter(("reg_sqrt",), False),
    # Only the binary objective tells LightGBM how many rows are positive.
    ObjectiveParameter(("pos_bagging_fraction", "pos_sub_row", "pos_subsample", "pos_bagging"), 1.0),
    ObjectiveParameter(("neg_bagging_fraction", "neg_sub_row", "neg_subsample", "neg_bagging"), 1.0),
    ObjectiveParameter(("lambdarank_truncation_level",), 30, {"LambdaRank": "k"}),
    ObjectiveParameter(("lambdarank_norm",), True),
    ObjectiveParameter(("label_gain",), None, metrics=NDCG, binds=("LambdaRank",)),
)


def pop(params: dict[str, Any], aliases: tuple[str, ...]) -> Any:
    return next(iter([params.pop(name) for name in aliases if name in params]), None)


def link_of(objective: Any) -> str | None:
    return next((link for link, names in _LINK_OF_OBJECTIVE.items() if str(objective).lower() in names), None)


def require_link(loss: Loss, objective: Any, source: str) -> None:
    link = describe(loss).link.name
    if str(objective).lower() not in NOTHING and link_of(objective) != link:
        raise ValueError(f"{loss} has the {link} link, but {source} {objective!r}, which has another")


def is_built_in(objective: Any) -> bool:
    """LightGBM reads a name in any case, so `Huber` and `Poisson` are its own objectives."""
    return isinstance(objective, str) and (link_of(objective) is not None or not settings.is_name_of_a_loss(objective))


def _boosting(params: dict[str, Any]) -> str:
    return str(pop({name: value for name, value in params.items() if value is not None}, _BOOSTING)).lower()


def drops_trees(params: dict[str, Any]) -> bool:
    return _boosting(params) == "dart"


def require_own_gradients_possible(params: dict[str, Any], title: str) -> None:
    """Refuse the parameters under which neither a loss nor a plain callback can train."""
    if _boosting(params) in ("rf", "random_forest"):
        raise ValueError(
            f'{title}: LightGBM grows a random forest (boosting="rf") only for its built-in objectives. Boost with '
            "bagging_fraction and feature_fraction, or use XGBoost with num_parallel_tree"
        )
    if is_set(params.get("bagging_by_query"), default=False):
        raise ValueError(
            f"{title} cannot honour bagging_by_query: LightGBM draws those bags only for its built-in objectives. "
            "Remove it, and bagging_fraction draws rows"
        )


def require_no_margins(metrics: list[Any]) -> None:
    """Refuse a metric of margins beside a built-in objective."""
    if any(isinstance(metric, Metric) and metric.takes_margin for metric in metrics):
        raise ValueError("beside a built-in objective LightGBM gives metrics no margins. Use one from fastobj.metrics")


def metric_names(params: dict[str, Any]) -> list[str]:
    given = pop(dict(params), METRIC)
    names = given.split(",") if isinstance(given, str) else list(given or ())
    return [name.strip().lower() for name in names if name.strip().lower() not in NOTHING]


def facts_of(params: dict[str, Any], dataset: Any, *, init_model: Any, loss: Loss, link: str | None) -> ModelFacts:
    params = {name: value for name, value in params.items() if value is not None}
    # A model that is continued puts its own scores there.
    margins = dataset.get_init_score() if init_model is None else None
    positions, penalty = dataset.get_position(), float(params.get("lambdarank_position_bias_regularization", 0))
    return ModelFacts(
        learning_rate=float(pop(params, LEARNING_RATE) or 0.1),
        seed=int(pop(params, _SEED) or 0),
        monotone_constraints=pop(params, _MONOTONE),
        is_continued=init_model is not None,
        inherited=stored_loss.inherited_from(init_model, loss),
        wants_a_start=is_set(params.get("boost_from_average"), default=True),
        given_margins=None if margins is None else GivenMargins(margins, "init_score", "F"),
        required_link=link,
        keeps_trees=not drops_trees(params),
        get_queries=lambda: folds.named_queries(dataset, dataset.num_data(), boundaries_of(dataset)),
        has_lightgbms_hessians=True,
        hides_dropped_trees=drops_trees(params),
        positions=None if positions is None else (positions, penalty),
    )


def require_one_machine(loss: Loss, params: dict[str, Any]) -> None:
    params = {name: value for name, value in params.items() if value is not None}
    machines = pop(params, ("machines", "workers", "nodes")) or ()
    n_listed = len(machines.split(",") if isinstance(machines, str) else machines)
    if (count := int(pop(params, ("num_machines", "num_machine")) or n_listed)) > 1:
        raise ValueError(
            f"{loss} cannot honour num_machines={count}: each machine would fit a start value and a scale of its own. "
            "Train on one machine, or across several with fastobj.dask.train or fastobj.spark"
        )


def with_its_parameters(loss: Loss, params: dict[str, Any]) -> Loss:
    """The loss with the parameters that are its business, which then leave `params`."""
    if is_set(pop(params, ("is_unbalance", "unbalance", "unbalanced_sets")), default=False):
        raise ValueError(f"{loss} cannot honour is_unbalance. Use Logistic(scale_pos_weight=) or row weights")
    loss = with_objective_parameters(loss, params, _OF_OBJECTIVES, metric_names(params))
    for name in ("alpha", "fair_c", "tweedie_variance_power"):  # whose metrics we compute
        params.pop(name, None)
    # Hessians are rounded to a few steps of the largest, and a leaf whose own all round to 0 would fly off.
    is_quantized = is_set(params.get("use_quantized_grad"), default=False)
    if is_quantized and params.get(_EXACT_LEAVES) is None and public_name(loss) not in _WITH_EVEN_HESSIANS:
        params[_EXACT_LEAVES] = True
    return settings.with_positive_weight(loss, params.pop("scale_pos_weight", None))


def with_its_outputs(loss: Loss, params: dict[str, Any], labels: Any) -> Loss:
    """The loss with its number of classes. `params` gets that number, and the loss's limit on a leaf."""
    count = pop(params, ("num_class", "num_classes"))
    if n_outputs := describe(loss).outputs.n_for_one_label:  # LightGBM has no other word for several outputs
        if int(count or 1) not in (1, n_outputs):
            raise ValueError(f"{loss} has {n_outputs} outputs, and disagrees with num_class={count}")
        params["num_class"] = n_outputs
        return loss
    loss = settings.with_classes(loss, count)
    objective = describe(loss)
    if objective.kind.longest_leaf and not params.keys() & {"max_delta_step", "max_tree_output", "max_leaf_output"}:
        params["max_delta_step"] = objective.kind.longest_leaf
    if not objective.link.task.counts_classes:
        return loss
    # A fold may lack the last class.
    count = objective.outputs.n_classes or (None if labels is None else settings.n_classes_in(loss, labels))
    if objective.link.task is Task.MULTICLASS:
        if count is None:
            raise ValueError(
                f"{loss}: give n_classes= or num_class: this Dataset's labels are not known before training"
            )
        params["num_class"] = count
    return settings.with_classes(loss, count)
