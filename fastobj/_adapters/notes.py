"""What a model says of its training, as JSON under a name, where its own library passes over it."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from .._model.public_paths import public

LOSS, HELD_BACK, SEEN, FOR_CONTINUING = "fastobj_loss", "fastobj_held_back", "fastobj_seen", "fastobj_pace"
DECISION = "fastobj_decision"
ALL = LOSS, HELD_BACK, SEEN, FOR_CONTINUING, DECISION
# XGBoost's booster has attributes. LightGBM's has none, and warns of a parameter that it does not know. So there the
# notes stand in for the names of validation files, which only its command line reads, and which may hold no space,
# quote, comma, colon or equals sign.
LIGHTGBM_PARAMETER, LIGHTGBM_LINE = "valid", r"^\[valid: (.*)\]$"
# A loaded model shows them among its parameters, from where they may reach another. So they name their own.
_OWNER = "fastobj_owner"


def _text_of(note: Any) -> str:
    return json.dumps(note, separators=(",", ":"))


def of_outcome(outcome: Any) -> dict[str, Any]:
    """The notes in a training's `Outcome`."""
    of_rows = {HELD_BACK: outcome.held_back, SEEN: outcome.seen, DECISION: outcome.decision}
    return of_rows | {FOR_CONTINUING: outcome.for_continuing}


def into_xgboost(booster: Any, notes: Mapping[str, Any]) -> None:
    """A note that is None is removed."""
    booster.set_attr(**{name: None if note is None else _text_of(note) for name, note in notes.items()})


def _mark_of(text: str) -> str:
    """A checksum of a LightGBM model's first tree, of lines that neither saving nor a new value of a leaf changes."""
    first_tree = re.findall(
        r"^(?:split_feature|threshold|leaf_count)=.*$", text.partition("\nTree=1\n")[0], re.MULTILINE
    )
    return str(zlib.crc32("".join(first_tree).encode()))


def for_lightgbm(notes: Mapping[str, Any], text: str) -> str:
    """The line that takes the place of `LIGHTGBM_LINE` in this model's text."""
    files = [f"{name}/{quote(_text_of(note), safe='')}" for name, note in notes.items() if note is not None]
    return f"[valid: {','.join([*files, f'{_OWNER}/{_mark_of(text)}'])}]"


def _in_lightgbm(text: str) -> dict[str, str]:
    line = re.search(LIGHTGBM_LINE, text, re.MULTILINE)
    files = (file.partition("/") for file in (line[1] if line else "").split(","))
    texts, mark = {name: unquote(note) for name, _, note in files}, _mark_of(text)
    if texts.get(_OWNER, mark) != mark:
        return {}
    # A built-in objective may have gone on with the model, and only a decision can be its own.
    return texts if "\n[objective: custom]\n" in text else {DECISION: texts.get(DECISION, "")}


def n_rounds_of(booster: Any) -> int:
    return booster.num_boosted_rounds() if hasattr(booster, "save_config") else booster.current_iteration()


def booster_of(model: Any, title: str) -> Any:
    """The booster of either library's fitted estimator, or the booster itself."""
    booster = model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    if not (hasattr(booster, "save_config") or hasattr(booster, "model_to_string")):
        raise TypeError(f"{title} takes a booster or a fitted estimator, got {type(model).__name__}")
    return booster


def read(booster: Any, names: Sequence[str] = ALL) -> dict[str, Any]:
    """Those notes that either library's booster has. One of its rows lapses if the library alone adds rounds to it."""
    if hasattr(booster, "save_config"):
        texts = {name: booster.attr(name) for name in names}
    else:
        texts = _in_lightgbm(booster.model_to_string(num_iteration=1))
    found = {name: json.loads(texts[name]) for name in names if texts.get(name)}
    of_rows = found.keys() & {HELD_BACK, SEEN, DECISION}
    lapsed = [name for name in of_rows if found[name]["rounds"] < n_rounds_of(booster)]
    return {name: note for name, note in found.items() if name not in lapsed}


@public
def held_back(model: Any) -> dict[str, Any] | None:
    """What the training of a booster or an estimator held back to fit its shift, or None if it used every row.

    The keys are `rows`, held back `of` so many; the `seed` that chose them; the `rounds` that the model kept; and the
    `shift` of each output. A saved model keeps them.
    """
    return read(booster_of(model, "held_back"), [HELD_BACK]).get(HELD_BACK)
