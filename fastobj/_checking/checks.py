"""`check`: examines an objective's derivatives, trains with it, and reports."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._custom.decorators import Definition
from .._data.rows import Unrounded
from .._losses.base import Loss
from .._model.description import describe
from .._model.links import IDENTITY, Task
from .._model.public_paths import public
from .._passes.reading import read_dataset
from .data import LIGHTGBM, CheckData
from .examination import Examination
from .probe import Fault, Probe
from .report import Report
from .trial import Trial, TrialResult

_OfMargins = Callable[[np.ndarray], np.ndarray]
_OF_OUR_LOSSES = "Leave `hessian=` at its default, and see that the loss's parameters suit the size of the labels."
_ACROSS_ROWS = (
    "A row's gradient depends on other rows. fastobj.custom_loss takes such a loss, with groups= or with np.mean over "
    "all rows, and finds a Hessian that suits it."
)


def _of_groups(loss: Loss, probe: Probe) -> _OfMargins:
    """NumPy has nothing to stand for groups, and its sums take no weights.

    But such a formula runs in float64, and can take the margins so.
    """
    objective = describe(loss.with_offset(describe(probe.ours).offset if probe.ours else None))

    def of_margins(margins: np.ndarray) -> np.ndarray:
        rows = read_dataset(objective, probe.dataset, margins)
        exact = rows.scores + (margins - margins.astype(np.float32))
        return objective.per_row(replace(rows, unrounded=Unrounded(exact, rows.labels)))

    return of_margins


def _per_row(loss: Any, probe: Probe) -> _OfMargins:
    """`loss` as a function of the margins alone. Its arguments are found by name, if they have ours."""
    couples_rows = probe.ours and describe(probe.ours).kind.coupling.of_rows
    if isinstance(loss, Definition) and (loss.has_groups or (couples_rows and probe.weights is not None)):
        return _of_groups(loss(), probe)
    function, columns = inspect.unwrap(loss), probe.data.columns
    names, offset = list(inspect.signature(function).parameters), probe.ours and describe(probe.ours).offset
    link = describe(probe.ours).link if probe.ours else IDENTITY
    is_one_hot = link.task is Task.MULTICLASS and (isinstance(loss, Definition) or "prediction" in names)
    labels = np.eye(probe.shape[1])[probe.labels.astype(int)] if is_one_hot else probe.labels

    def of_margins(margins: np.ndarray) -> np.ndarray:
        if offset:
            takes_it = np.eye(probe.shape[1])[0] if link.outputs.offsets_first else 1
            margins = margins + takes_it * probe.by_row(columns[offset])
        scores = {"margin": margins} if "margin" in names else link.apply_by_name(margins)
        known = {**columns, "y": labels, **scores}
        by_name = "y" in names and scores.keys() <= set(names)
        with np.errstate(all="ignore"):
            values = (
                function(**{k: known[k] for k in names if k in known}) if by_name else function(probe.labels, margins)
            )
        if np.shape(values) not in (probe.shape, probe.shape[:1]):
            raise ValueError(f"check: loss(y, margin) must give a value for each row, got the shape {np.shape(values)}")
        return np.asarray(values, np.float64)

    return of_margins


def _mean_loss(probe: Probe, per_row: _OfMargins | None) -> Callable[[np.ndarray, np.ndarray], float] | None:
    """Over some of the rows, or over all if they cannot be taken apart. None if the loss is not known."""

    def mean(margins: np.ndarray, rows: np.ndarray) -> float:
        if probe.ours and probe.needs_its_dataset:
            objective = describe(probe.ours)
            return objective.value(read_dataset(objective, probe.dataset, margins))
        weights = None if probe.weights is None else probe.weights[rows]
        if probe.ours:
            columns = {name: column[rows] for name, column in probe.data.columns.items()}
            return probe.ours.value(probe.labels[rows], margins[rows], weights, row_data=columns)
        assert per_row is not None
        values = per_row(margins.astype(np.float64))[rows]
        return float(np.average(values.reshape(len(rows), -1).mean(axis=1), weights=weights))

    return mean if probe.ours or per_row else None


def _account(trial: Trial, probe: Probe, outcome: TrialResult) -> str:
    origin = f" from the margin {np.mean(probe.start):.4g}" if np.size(probe.start) == 1 else ""
    features = "" if trial.has_features else ", with noisy labels in place of features"
    return f"Trained on {len(trial.rows):,} rows{origin}{features}: {outcome.account}."


def _excuse(trial: Trial, probe: Probe, coupled: bool) -> str:
    """Why a failed trial is no fault of an objective whose derivatives are right, or ""."""
    slower = probe.defaults.eta / 10
    if coupled and trial.run(probe.start, slower).trained:
        return (
            "Its rows are coupled, and a leaf that moves several takes a longer step than their Hessians say. "
            f"Set `learning_rate={slower:g}`, with which it trains."
        )
    if not trial.has_features and trial.finds_a_constant(probe.start):
        return "Your own features may do better: check it on data that gives them."
    return ""


def _better_start(trial: Trial, probe: Probe) -> str:
    if probe.settled is probe.start or not trial.run(probe.settled, probe.defaults.eta).trained:
        return ""
    best = f"{probe.settled:.4g}"
    if probe.defaults is LIGHTGBM:
        return f"From {best} it trains: give the Dataset that `init_score`, and add it to predictions."
    return f"From {best} it trains: set `base_score={best}`, and give check `start={best}`."


def _examine(probe: Probe, loss: Any, report: Report) -> None:
    if probe.defaults is not probe.data.defaults:
        report.notes.append("It takes LightGBM's Dataset and no DMatrix, and was examined as LightGBM would call it.")
    examination, per_row = Examination(probe, report), None if loss is None else _per_row(loss, probe)
    examination.weights()
    if examination.coupled and not probe.ours:
        report.notes.append(_ACROSS_ROWS)
    before = len(report.problems)
    trial = Trial(probe, _mean_loss(probe, per_row))
    outcome = trial.run(probe.start, probe.defaults.eta)
    account = _account(trial, probe, outcome)
    excuse = "" if outcome.trained else _excuse(trial, probe, examination.coupled)
    if per_row:
        examination.against(per_row)
    elif not probe.ours:  # whose gradient is the loss's own
        if not outcome.trained and not (excuse and examination.coupled):
            examination.direction()
        if len(report.problems) == before:
            examination.both_signs()
    if len(report.problems) == before:
        examination.runaway()
    examination.curvature(outcome.trained and len(report.problems) == before)
    examination.mass(lambda: trial.run(probe.start, probe.defaults.eta, rescaled=True).trained)
    if outcome.trained:
        report.notes.append(account)
    elif len(report.problems) > before:  # and those are what to put right
        report.problems.append(account)
    elif excuse:
        report.notes.append(f"{account} {excuse}")
    else:
        advice = _OF_OUR_LOSSES if probe.ours else _better_start(trial, probe) or outcome.advice
        report.problems.append(f"{account} {advice}".strip())


@public
def check(
    objective: Callable[..., Any],
    dtrain: Any,
    loss: Callable[..., Any] | None = None,
    *,
    n_outputs: int | None = None,
    start: float | None = None,
) -> Report:
    """Examine an objective, in XGBoost's, LightGBM's or scikit-learn's signature, and train with it on a sample.

    The report prints readably, and has `ok`, `problems` and `notes`. The objective is called some hundred times.

    Args:
        dtrain: the DMatrix or LightGBM Dataset that it is to train on.
        loss: `loss(y, margin)` giving each row's loss in NumPy, to hold the gradient against.
        n_outputs: the margins per row, if that is neither the number of targets nor the number of classes.
        start: the margin at which training will start, if that is not the library's default.
    """
    if not callable(objective) or isinstance(objective, type):
        raise TypeError(f"check: the objective must be a function or an instance such as Huber(), got {objective!r}")
    data, report = CheckData(dtrain), Report(getattr(objective, "__name__", None) or repr(objective))
    try:
        _examine(Probe(objective, data, n_outputs, start), loss, report)
    except Fault as fault:
        report.problems.append(str(fault))
    return report
