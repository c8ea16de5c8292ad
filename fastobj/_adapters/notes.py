"""What a model says of its training, as JSON under a name, where its own library passes over it."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

LOSS, HELD_BACK, PACE = "fastobj_loss", "fastobj_held_back", "fastobj_pace"
# XGBoost's booster has attributes. LightGBM's has none, and warns of a parameter that it does not know. So there the
# notes stand in for the names of validation files, which only its command line reads, and which may hold no space,
# quote, comma, colon or equals sign.
_IN_LIGHTGBM = re.compile(r"^\[valid: (.*)\]$", re.MULTILINE)


def _text_of(note: Any) -> str:
    return json.dumps(note, separators=(",", ":"))


def into_xgboost(booster: Any, notes: Mapping[str, Any]) -> None:
    """A note that is None is removed."""
    booster.set_attr(**{name: None if note is None else _text_of(note) for name, note in notes.items()})


def into_lightgbm(model: str, notes: Mapping[str, Any]) -> str:
    files = [f"{name}/{quote(_text_of(note), safe='')}" for name, note in notes.items() if note is not None]
    return _IN_LIGHTGBM.sub(f"[valid: {','.join(files)}]", model)


def booster_of(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)


def read(model: Any, name: str, title: str) -> Any:
    """Of either library's booster or fitted estimator. None if it has no such note."""
    booster = booster_of(model)
    if hasattr(booster, "save_config"):
        return json.loads(booster.attr(name) or "null")
    if not hasattr(booster, "model_to_string"):
        raise TypeError(f"{title} takes a booster or a fitted estimator, got {type(model).__name__}")
    line = _IN_LIGHTGBM.search(booster.model_to_string(num_iteration=1))
    files = dict(file.partition("/")[::2] for file in (line[1] if line else "").split(","))
    return json.loads(unquote(files.get(name, "null")))
