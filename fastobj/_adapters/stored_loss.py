"""The loss that a model was trained with and the decision that it found, which it keeps in their JSON forms."""

import json
from typing import Any

from .. import _libraries
from .._dicts import from_note
from .._losses.base import Loss
from .._model.description import describe
from .._model.public_paths import public
from .._training.model import Inherited
from . import notes, settings


def note_of(loss: Loss | None, learnt_cuts: list[float] | None = None) -> dict[str, Any] | None:
    """Training must not fail for want of a JSON form, so a custom loss is stored without its Python code."""
    if loss is None:
        return None
    if learnt_cuts:
        loss = loss.replace(cuts=learnt_cuts, fit_cuts=True)
    try:
        entries = getattr(loss, "without_code", lambda: loss)().to_dict()
    except ValueError:  # a subclass of the user's, or constants past the format's limits
        return None
    entries.pop("n_threads", None)  # which suits one machine
    return entries


def as_given(model: Any) -> Any:
    """The model's loss, or None. A link that the user left open still is, since other labels may need the other."""
    if model is None or (entries := notes.read(model, [notes.LOSS]).get(notes.LOSS)) is None:
        return None
    try:
        loss = from_note(entries)
    except ValueError as error:
        raise ValueError(f"the model's loss does not open, and may be of a later fastobj. {error}") from None
    if not isinstance(loss, Loss):
        raise ValueError(f"the model has {loss} in place of its loss")
    return loss


@public
def loss_of(model: Any) -> Any:
    """The loss that a booster or a fitted estimator was trained with, or None. A saved model keeps it.

    If training chose the link, the loss names it, so that its methods take the model's margins.
    """
    loss = as_given(notes.booster_of(model, "loss_of"))
    if loss is None or not describe(loss).has_open_link:
        return loss
    return loss._with_link(_libraries.link_of_booster(notes.booster_of(model, "loss_of")))


def as_trained(loss: Loss | None, model: Any) -> Loss | None:
    """The loss that the model has just been trained with, and any cuts that it has learnt."""
    return (as_given(model) or loss) if loss and describe(loss).learns_cuts else loss


@public
def decision_of(model: Any) -> Any:
    """The metric with the threshold or the cuts that a training found, or None. A saved model keeps it.

    They are the best on the evaluation set at the model's best round, for the last metric that was given "best".
    A booster of `Ordinal` predicts scores, so for it the metric comes as `loss.metric(metric)`, which takes those.
    """
    booster = notes.booster_of(model, "decision_of")
    if (note := notes.read(booster, [notes.DECISION]).get(notes.DECISION)) is None:
        return None
    metric, loss = from_note(note["metric"]), as_given(booster) if booster is model else None
    return loss.metric(metric) if loss and settings.is_of_grades(loss) else metric


def require_same_link(loss: Loss, model: Any, link_of_model: str | None) -> None:
    """Check a model that is to be continued. If it predicts margins, only its loss says what they mean."""
    if (stored := as_given(model)) is None:
        return
    before, now = (settings.links_of(describe(one).link) for one in (stored._with_link(link_of_model), loss))
    if before != now:
        raise ValueError(
            f"{loss} has the {' and '.join(now)} link, but the model to continue was trained with {stored}, under the "
            f"{' and '.join(before)} link. Its margins would change their meaning"
        )


def inherited_from(model: Any, loss: Loss | None) -> Inherited:
    """What the last training of a model that is to be continued has left for one with this loss."""
    if model is None:
        return Inherited()
    found = notes.read(model)
    held_back, seen = found.get(notes.HELD_BACK), found.get(notes.SEEN, {})
    cuts = found.get(notes.LOSS, {}).get("cuts")
    of_rows = Inherited(notes.n_rounds_of(model), held_back, seen if "parts" in seen else None, cuts)
    if found.get(notes.LOSS) != json.loads(json.dumps(note_of(loss))):
        return of_rows
    return of_rows._replace(shift=(seen or held_back or {}).get("shift"), pace=found.get(notes.FOR_CONTINUING))
