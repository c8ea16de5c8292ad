"""Warnings that point at the user's own line."""

import inspect
import itertools
import traceback
import warnings

_LIBRARIES = (
    "contextlib", "fastobj", "lightgbm", "numpy", "pandas", "polars", "pyspark", "scipy", "sklearn", "xgboost",
)  # fmt: skip


def is_library(module_globals: dict[str, object]) -> bool:
    return str(module_globals.get("__name__")).partition(".")[0] in _LIBRARIES


def warn(message: str) -> None:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = sum(1 for _ in itertools.takewhile(lambda frame: is_library(frame.f_globals), frames))
    warnings.warn(message, UserWarning, stacklevel=depth + 1)
