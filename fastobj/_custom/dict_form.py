"""A recording and its options as the entries of a dictionary, and back.

`docs/contributing/stored-formats.md` describes them.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._model.plain_data import Entries, plain_copy, quoted, read_number, with_numbers, written_number
from . import json_formula
from .class_symbols import MAX_CLASSES
from .options import loss_options, metric_options
from .recording import Recording, checked_parameters, is_number

MAX_COLUMNS = 256


def written_parameter(value: Any) -> Any:
    """What JSON would change comes as a dictionary of one entry, which says what it is. An array is a list."""
    return plain_copy(_tagged(np.asarray(value).tolist() if hasattr(value, "__array__") else value))


def _tagged(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"number": written_number(value)}
    if isinstance(value, Mapping):
        return {"mapping": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_tagged(item.tolist() if isinstance(item, np.ndarray) else item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value


def _read_parameter(written: Any) -> Any:
    match written:
        case list():
            return [_read_parameter(item) for item in written]
        case {"number": number} if len(written) == 1:
            return read_number(number)
        case {"tuple": list(items)} if len(written) == 1:
            return tuple(_read_parameter(items))
        case {"mapping": list(pairs)} if len(written) == 1 and all(type(p) is list and len(p) == 2 for p in pairs):
            return dict(_read_parameter(pairs))
        case dict():
            raise ValueError(f"{quoted(written)} is no parameter's value")
    return written


def recording_entries(recording: Recording) -> dict[str, Any]:
    parameters = {}
    for name, value in recording.parameters.items():
        try:
            parameters[name] = written_parameter(value)
        except ValueError as error:
            raise ValueError(f"the parameter {name!r} cannot be stored: {error}") from None
    entries: dict[str, Any] = {"function": recording.name, "parameters": parameters, "columns": recording.columns}
    # A second copy shows if one of these has been edited, which the formula would not follow.
    entries |= {"fixed": {name: parameters[name] for name in sorted(recording.fixed)}} if recording.fixed else {}
    entries |= {"groups": recording.groupings} if recording.groupings else {}
    entries |= {"multi_target": True} if recording.multi_target else {}
    if recording.multi_target or recording.links == "softmax":
        entries["implied_classes"], entries["least_classes"] = recording.n_classes, recording.least_classes
    return entries | {"formula": json_formula.steps_of(recording.formulas[0], recording)}


def loss_entries(recording: Recording, options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(options["intercept"], bytes):
        raise ValueError("its intercept= is a Python function. Give a number, or leave it out")
    link, rule = options["link"], options["hessian"]
    entries: dict[str, Any] = {"link": link}
    if not isinstance(link, str):
        spreads = [link[output][0] for output in options["spreads"]]
        spread = spreads if len(spreads) > 1 else next(iter(spreads), None)
        entries = {"outputs": link, "spread": spread, "fit_spread": options["fit_spread"]}
        entries |= {"distribution": options["distribution"]} if "distribution" in options else {}
    if link == "softmax":
        entries["n_classes"] = options.get("n_classes")
    else:
        entries["labels"] = [bound if math.isfinite(bound) else None for bound in options["labels"]]
    entries["intercept"] = options["intercept"]
    entries["hessian"] = json_formula.steps_of(recording.formulas[1], recording) if rule == "function" else rule
    return entries | recording_entries(recording)


def metric_entries(recording: Recording, options: dict[str, Any]) -> dict[str, Any]:
    link = options.get("link")
    outputs = {"link" if isinstance(link, str) else "outputs": link} if link else {}
    return {"logged_as": options["name"], "maximize": options["maximize"]} | outputs | recording_entries(recording)


def read_loss(entries: Entries) -> tuple[Recording, dict[str, Any]]:
    hessian, outputs = entries.take("hessian", str, list, default="auto"), _read_pairs(entries, "outputs")
    options = loss_options(
        link=entries.take("link", str, default="identity"),
        outputs=outputs,
        spread=... if outputs is None else entries.take("spread", str, list, default=None),
        labels=_flat(entries.take_numbers("labels", list, default=None), "labels", int, float, type(None)),
        intercept=_flat(entries.take_numbers("intercept", int, float, list, default=None), "intercept", int, float),
        hessian=_rule_of(hessian),
        distribution=entries.take("distribution", str, default=None),
        **_read_across(entries),
    )
    recording = _read_inputs(entries, "margin", options)
    if outputs is not None:
        options["fit_spread"] = entries.take("fit_spread", bool, default=True)
    if options["link"] == "softmax":
        n_classes = _read_count(entries, "n_classes", least=2)
        options |= {"n_classes": n_classes} if n_classes else {}
    written = [entries.take("formula", list)] + ([hessian] if options["hessian"] == "function" else [])
    return replace(recording, formulas=tuple(json_formula.formula_of(one, recording) for one in written)), options


def read_metric(entries: Entries) -> tuple[Recording, dict[str, Any]]:
    name, maximize = entries.take("logged_as", str, default=None), entries.take("maximize", bool)
    link = entries.take("link", str, default=None)
    options = metric_options(name, maximize, link, _read_pairs(entries, "outputs"), **_read_across(entries))
    recording = _read_inputs(entries, "prediction", options)
    formula = json_formula.formula_of(entries.take("formula", list), recording)
    return replace(recording, formulas=(formula,)), options | {"name": name or recording.name}


def _read_across(entries: Entries) -> dict[str, Any]:
    return {"groups": _read_pairs(entries, "groups"), "multi_target": entries.take("multi_target", bool, default=False)}


def _rule_of(hessian: Any) -> Any:
    """A formula counts as the function that it was recorded from."""
    return hessian if isinstance(hessian, str) else lambda: None


def _flat(value: Any, key: str, *types: type) -> Any:
    if type(value) is list and not all(type(item) in types for item in value):
        raise ValueError(f"{key!r} must hold numbers, got {quoted(value)}")
    return value


def _read_count(entries: Entries, key: str, least: int) -> int | None:
    count = entries.take(key, int, default=None)
    if count is not None and not least <= count <= MAX_CLASSES:
        raise ValueError(f"{key!r} must be from {least} to {MAX_CLASSES:,}, got {quoted(count)}")
    return count


def _read_pairs(entries: Entries, key: str) -> dict[str, Any] | None:
    """Arguments' names, each with its link or its `by`. They come as pairs, since a store may sort a dictionary."""
    if (pairs := entries.take(key, list, default=None)) is None:
        return None
    if not all(type(pair) is list and len(pair) == 2 for pair in pairs):
        second = "a link" if key == "outputs" else "its columns"
        raise ValueError(f"{key!r} must hold pairs of a name and {second}, got {quoted(pairs)}")
    _require_names([name for name, _ in pairs], key, taken=[])
    return dict(pairs)


def _require_names(names: list[Any], key: str, taken: list[str]) -> None:
    """Names must be those of arguments, and so never one of the names with spaces that stand for our own inputs."""
    seen = {"y", "n_threads", *taken}
    for name in names:
        if type(name) is not str or not name.isidentifier() or name in seen:
            raise ValueError(f"{key!r} holds {quoted(name)}, which is no name of an argument, or is taken")
        seen.add(name)


def _read_inputs(entries: Entries, score: str, options: dict[str, Any]) -> Recording:
    """A recording with no formulas yet."""
    name, links = entries.take("function", str), options.get("link", "identity")
    if not name.replace(":", " ").strip():
        raise ValueError(f"'function' must be a name, got {quoted(name)}")
    columns, written = entries.take("columns", list, default=[]), entries.take("parameters", dict, default={})
    if len(columns) > MAX_COLUMNS:
        raise ValueError(f"there are {len(columns):,} per-row columns, and the limit is {MAX_COLUMNS}")
    scores = [score] if isinstance(links, str) else ["fit_spread", "outputs", *(output for output, _ in links)]
    _require_names(columns, "columns", scores if isinstance(links, str) else scores[2:])
    _require_names(list(written), "parameters", [*scores, *columns])
    fixed = entries.take("fixed", dict, default={})
    parameters = {
        key: _read_parameter(value if key in fixed else with_numbers(value)) for key, value in written.items()
    }
    for key in [*fixed, *(key for key, value in parameters.items() if not is_number(value))]:
        if key not in fixed:
            raise ValueError(f"the parameter {key!r} must be a number, got {quoted(written[key])}")
        if key not in written or written[key] != fixed[key]:
            raise ValueError(
                f"the formula was recorded with {key}={quoted(fixed[key])}. Another value needs the function {name}"
            )
    parameters = checked_parameters(name, parameters, {})
    recording = Recording(name, score, (), tuple(columns), parameters, frozenset(fixed), (), links)
    recording = replace(recording, groupings=options.get("groups", ()), multi_target="multi_target" in options)
    if not (recording.multi_target or links == "softmax"):
        return recording
    implied = _read_count(entries, "implied_classes", least=1 if recording.multi_target else 2)
    return replace(recording, n_classes=implied, least_classes=_read_count(entries, "least_classes", least=0) or 0)
