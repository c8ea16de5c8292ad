"""A booster's shift: fitted to unseen rows as it trains, and stored in it at the end."""

import json
import re
from typing import Any

import numpy as np
import xgboost

from ... import metrics
from ..._fitting.unseen import UnseenRows, unseen_rows
from ..._losses.base import Loss
from ..._model.description import describe
from .. import holding_back, notes
from . import constants, parameters, patches
from .c_api import RoundCalls, view_of_prediction
from .carriers import learner_config, link_of
from .stopping import BestRound

# XGBoost's own metrics cannot see the shift, so these are computed again. Only a quantile can have any.
_TWINS = {"quantile": "Pinball", "mae": "MAE", "rmse": "RMSE", "mape": "MAPE", "rmsle": "RMSLE"}


class BoosterShift:
    def __init__(self, loss: Loss, unseen: UnseenRows, dtrain: xgboost.DMatrix, config: Any) -> None:
        self._loss, self.unseen, self._dtrain = loss, unseen, dtrain
        self.best_round = BestRound(config)
        # Whether the first trees of a longer model are the model that they once were.
        self._trees_last = parameters.of_trees(config) is not None and not parameters.drops_trees(config)
        self._has_margins = constants.has_margins(dtrain, unseen.dataset)
        if self._has_margins and not parameters.takes_constants(config):
            raise ValueError(
                f"{loss}: base_margin replaces the base score, and trees with several outputs have no other place for "
                f"the shift. Use loss.with_offset, or give the loss {unseen.shift.switch}=False"
            )

    @classmethod
    def of(cls, loss: Loss, dtrain: xgboost.DMatrix, watched: Any, config: Any) -> "BoosterShift | None":
        seed, can_cut = int(config["generic_param"]["seed"]), parameters.of_trees(config) is not None
        unseen = unseen_rows(describe(loss), dtrain, watched, seed, can_cut)
        return None if unseen is None else cls(loss, unseen, dtrain, config)

    def after_round(self, booster: xgboost.Booster, rounds: RoundCalls, evals: Any) -> None:
        unseen = self.unseen
        if unseen.stops_growing or any(dmatrix is not self._dtrain for dmatrix, _ in evals):
            unseen.observe(rounds.prediction(unseen.dataset, margin=True, training=False), booster.num_boosted_rounds())

    def as_saved(self, dmatrix: xgboost.DMatrix, scores: np.ndarray) -> np.ndarray:
        """Other rows than the training set's are scored as the finished model will predict them."""
        return scores if dmatrix is self._dtrain else self.unseen.shift.applied(scores)

    def corrected(self, line: str, rounds: RoundCalls, evals: Any) -> str:
        """XGBoost's line of results."""
        others = {name: dmatrix for dmatrix, name in evals if dmatrix is not self._dtrain}

        def again(result: re.Match[str]) -> str:
            if result[1] not in others or result[2] not in _TWINS:
                return result[0]
            twin, dmatrix = getattr(metrics, _TWINS[result[2]]), others[result[1]]
            twin = twin(alpha=describe(self._loss).parameters["alpha"]) if result[2] == "quantile" else twin()
            margins = self.as_saved(dmatrix, rounds.prediction(dmatrix, margin=True, training=False))
            return f"\t{result[1]}-{result[2]}:{self._loss.metric(twin)(margins, dmatrix)[1]!r}"

        return re.sub(r"\t([^\t]*)-(\w+):[^\t]*", again, line)

    def finish(self, booster: xgboost.Booster, stopped_early: bool, chosen: dict[str, Any]) -> None:
        """End the model at its best round, for which alone the shift is right, and store that shift."""
        unseen, n_rounds = self.unseen, booster.num_boosted_rounds()
        if n_rounds == 0:
            return
        best = booster.attr("best_iteration") if stopped_early else None
        n_rounds = min(unseen.best_rounds or n_rounds, n_rounds if best is None else int(best) + 1)
        # The booster that has trained still has the margins of its last round.
        is_whole = n_rounds == booster.num_boosted_rounds()
        finished = self.best_round.cut(booster, n_rounds)
        if not (self._trees_last and n_rounds in unseen.shift.by_round):
            unseen.has_stopped = False
            margins = view_of_prediction(booster if is_whole else finished, unseen.dataset, margin=True, training=False)
            unseen.observe(margins, n_rounds)
        shift, config = unseen.shift.final(n_rounds), learner_config(finished)
        if self._has_margins or (len(shift) > 1 and not parameters.has_a_start_for_each_output(config)):
            constants.add(finished, shift)
        else:
            start = json.loads(config["learner_model_param"]["base_score"])
            # XGBoost keeps it on the scale of the predictions.
            start = start * np.exp(shift) if link_of(config["objective"]["name"]) == "log" else start + shift
            finished.set_param(chosen | {"base_score": start.tolist() if len(start) > 1 else start[0]})
        report = holding_back.report_of(unseen, n_rounds, shift)
        # A model that was continued may still name the best round of its earlier training.
        stopping = {
            "best_iteration": best and min(int(best), n_rounds - 1),
            "best_score": best and booster.attr("best_score"),
        }
        finished.set_attr(**stopping)
        notes.into_xgboost(finished, {notes.HELD_BACK: report})
        patches.take_model_of(booster, finished)
