"""Before a booster's first round: what a `Training` is told of it, and the parameters that store its start and link."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xgboost

from ..._data import cluster
from ..._losses.base import Loss
from ..._model.description import describe
from ..._training.evaluation import LoggedMetric
from ..._training.model import ModelFacts
from ..._training.starting import GivenMargins
from ..._training.training import Training
from .. import folds, notes, stored_loss
from ..objective_parameters import parsed
from . import carriers, parameters, patches
from .c_api import view_of, view_of_boundaries
from .model import XGBoostModel
from .writing import constants

# XGBoost holds a split's gain in float32. That is a sum of squares, and overflows for a hundred million such labels.
_LARGEST_ON_THE_IDENTITY = 1e15


class TrainingSetup(NamedTuple):
    """What a booster is to train with."""

    loss: Loss | None
    # What a warning calls the loss, or the plain objective.
    title: str
    metrics: Sequence[LoggedMetric]
    # The user's parameters that override the loss's own.
    chosen: dict[str, Any]
    continuing: bool
    # Or else the model predicts margins.
    stores_link: bool = True
    # Parameters that the loss's own override.
    defaults: Mapping[str, Any] = {}
    # The kernels may have so many threads even if XGBoost has fewer.
    n_threads: int = 0
    # The loss as the model is to remember it: without what the labels settle, which others may settle otherwise.
    remembered: Loss | None = None
    # Whether XGBoost has already predicted with the booster.
    is_under_way: bool = False
    is_a_fold: bool = False


def _facts_of(
    earlier: xgboost.Booster | None, setup: TrainingSetup, dtrain: xgboost.DMatrix, config: Any
) -> ModelFacts:
    trees, has_margins = parameters.of_trees(config), constants.has_margins(dtrain)
    link = "identity" if np.min(parsed(setup.chosen.get("base_score", 1))) <= 0 else None
    return ModelFacts(
        learning_rate=parameters.learning_rate(config),
        seed=int(config["generic_param"]["seed"]),
        monotone_constraints=trees and trees["monotone_constraints"],
        is_continued=setup.continuing,
        inherited=stored_loss.inherited_from(earlier, setup.remembered),
        wants_a_start="base_score" not in setup.chosen and parameters.takes_constants(config),
        given_margins=GivenMargins(view_of(dtrain, "base_margin"), "base_margin", "C") if has_margins else None,
        required_link=carriers.link_of(config["objective"]["name"]) if setup.continuing else link,
        keeps_trees=trees is not None and not parameters.drops_trees(config),
        get_queries=lambda: folds.named_queries(dtrain, dtrain.num_row(), view_of_boundaries(dtrain)),
        has_trees=trees is not None,
        predicts_twice=True,
        largest_label=_LARGEST_ON_THE_IDENTITY,
    )


def earlier_model(booster: xgboost.Booster, xgb_model: Any) -> xgboost.Booster | None:
    """The model that is continued, if any. It is another than the booster if that is to prune or refresh its trees.

    Such a booster has put them aside, and nothing else shows it: its configuration never says `process_type="update"`.
    """
    if xgb_model is None:
        return None
    given = booster if booster.num_boosted_rounds() else carriers.as_booster(xgb_model)
    return given if given.num_boosted_rounds() else booster


def take_out_constants(
    model: XGBoostModel, earlier: xgboost.Booster, setup: TrainingSetup, dtrain: xgboost.DMatrix, config: Any
) -> np.ndarray | None:
    """Pruning, refreshing and dropout would spoil what the first trees hold. So it stays outside while they go on."""
    updates_trees = earlier is not model.booster
    if not (updates_trees or parameters.drops_trees(config)):
        return None
    amounts = constants.in_trees(earlier)
    may_hold_some = amounts is None and earlier.attr(notes.LOSS) is not None and constants.has_margins(dtrain)
    if not (may_hold_some or (amounts is not None and amounts.any())):
        return None
    if amounts is None or setup.loss is None:
        cure = "Train it again with this release of fastobj" if amounts is None else "Go on with its own loss"
        raise ValueError(
            "the model to continue has its start value or its shift in its first trees, where pruning, refreshing or "
            f"dropout would spoil it. {cure}"
        )
    bare = earlier.copy()
    constants.add(bare, -amounts)
    bare.load_config(model.booster.save_config())
    patches.take_model_of(model.booster, bare)
    model.set_parameters({"process_type": "update"} if updates_trees else {})
    return amounts


def prepare(
    training: Training,
    model: XGBoostModel,
    setup: TrainingSetup,
    data: tuple[xgboost.DMatrix, Any],
    earlier: xgboost.Booster | None,
    config: Any,
) -> np.ndarray | None:
    """Prepare the training and its booster, for the training set and any set that early stopping watches.

    It returns what is still to be added to the booster's margins.
    """
    dtrain, watched = data
    _require_weights_of_queries(training.loss, dtrain)
    facts, takes_constants = _facts_of(earlier, setup, dtrain, config), parameters.takes_constants(config)
    training.prepare(dtrain, facts)
    loss, stores_link, unstored = training.loss, setup.stores_link, np.zeros(1)
    # A model that does not fit the loss is the first thing to say.
    params = carriers.for_continuing(loss, model.booster, stores_link=stores_link) if setup.continuing else {}
    # A fold's test rows give its score, so they must not fit its shift.
    training.choose_unseen(None if setup.is_a_fold else watched)
    unseen = training.unseen
    if unseen and not takes_constants and constants.has_margins(dtrain, unseen.dataset):
        raise ValueError(
            f"{loss}: base_margin replaces the base score, and trees with several outputs have no other place for "
            f"the shift. Use loss.with_offset, or give the loss {unseen.shift.switch}=False"
        )
    if not setup.continuing:
        start = training.best_constant()
        params, unstored = carriers.for_starting(loss, start, stores_link=stores_link, is_linear=not facts.has_trees)
    params = {
        **setup.defaults,
        **(params if parameters.sketches_by_hessian(config) else carriers.with_common_carrier(params)),
    }
    if not facts.has_trees:
        params = _for_linear_booster(loss, params, config, setup.is_under_way)
    model.set_parameters(params | setup.chosen)
    carriers.store_outputs(model.booster, describe(loss).link)
    if setup.continuing:
        return training.start()
    if facts.given_margins:
        constants.note_in_trees(model.booster, np.zeros(1))
    if "base_score" in setup.chosen:
        carriers.require_storable(loss, params["objective"], parsed(setup.chosen["base_score"]))
        return None
    if facts.given_margins:  # which replace the base score
        unstored = np.zeros(1) if (beside := training.start()) is None else beside
    elif unstored.any() and not takes_constants:
        raise carriers.unstorable(loss, unstored, "Use plain trees, the first of which can take it")
    return unstored if unstored.any() else None


def _require_weights_of_queries(loss: Loss, dtrain: xgboost.DMatrix) -> None:
    n_queries, n_weights = len(view_of_boundaries(dtrain)) - 1, len(view_of(dtrain, "weight"))
    with cluster.current().failing_together(loss):
        if n_queries > 0 and n_weights not in (0, n_queries):
            raise ValueError(
                f"XGBoost trains on a matrix of {n_queries} queries only with one weight for each, and this has "
                f"{n_weights}. For a weight on each row, give the queries with fastobj.attach(dmatrix, qid=...) instead"
            )


def _for_linear_booster(loss: Loss, params: dict[str, Any], config: Any, is_under_way: bool) -> dict[str, Any]:
    """A linear booster has no leaves to limit. Once it has made its weights, more outputs would overrun them."""
    n_outputs = carriers.count_outputs(params)
    if is_under_way and n_outputs > carriers.count_outputs(config["learner_model_param"]):
        raise ValueError(
            f"{loss} has {n_outputs} outputs, and gblinear must know that before it starts. Use fastobj.train, or add "
            "loss.params(dtrain) to the parameters"
        )
    return {name: value for name, value in params.items() if name != "max_delta_step"}
