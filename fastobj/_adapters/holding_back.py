"""What a model says of the rows that its training held back."""

import json
import re
from typing import Any

import numpy as np

from .._core.unseen import UnseenRows

# An attribute of XGBoost's booster.
ATTRIBUTE = "fastobj_held_back"
# A LightGBM model has no attributes, and warns of a parameter that it does not know. So the report stands in for the
# names of validation files, which only its command line reads. They may hold no space, quote, colon or equals sign.
_IN_LIGHTGBM = re.compile(r"^\[valid: (?:fastobj_held_back,(.*))?\]$", re.MULTILINE)


def report_of(unseen: UnseenRows, n_rounds: int, shift: np.ndarray) -> dict[str, Any] | None:
    found = unseen.report()
    return found and found | {"rounds": n_rounds, "shift": shift.tolist()}


def into_lightgbm(model: str, report: dict[str, Any] | None) -> str:
    if report is None:
        return model
    entries = ("/".join(map(str, [name, *np.atleast_1d(value).tolist()])) for name, value in report.items())
    return _IN_LIGHTGBM.sub(f"[valid: {ATTRIBUTE},{','.join(entries)}]", model)


def _from_lightgbm(model: str) -> dict[str, Any] | None:
    if not (line := _IN_LIGHTGBM.search(model)) or not line[1]:
        return None
    entries = (entry.split("/") for entry in line[1].split(","))
    return {name: [*map(float, values)] if name == "shift" else int(values[0]) for name, *values in entries}


def held_back(model: Any) -> dict[str, Any] | None:
    """What the training of a booster or an estimator held back to fit its shift, or None if it used every row.

    The keys are `rows`, held back `of` so many; the `seed` that chose them; the `rounds` that the model kept; and the
    `shift` of each output. A saved model keeps them.
    """
    booster = model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    if hasattr(booster, "model_to_string"):
        return _from_lightgbm(booster.model_to_string(num_iteration=1))
    if not hasattr(booster, "save_config"):
        raise TypeError(f"held_back takes a booster or a fitted estimator, got {type(model).__name__}")
    return json.loads(booster.attr(ATTRIBUTE) or "null")
