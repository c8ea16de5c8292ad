"""A recorded formula as a loss or metric like any other, from a pickle or a dictionary."""

from typing import Any

from ..._model.immutable import Immutable
from ..._model.plain_data import Entries
from ..._model.public_paths import stored
from .. import dict_form
from ..recording import Recording
from .losses import CustomDistribution, CustomLoss, CustomOutputs, CustomSoftmax, class_of_loss
from .metrics import CustomClassMetric, CustomMetric, class_of_metric

__all__ = [
    "CustomClassMetric",
    "CustomDistribution",
    "CustomLoss",
    "CustomMetric",
    "CustomOutputs",
    "CustomSoftmax",
    "class_of_loss",
    "class_of_metric",
]


@stored
def restore_custom(
    role: str, recording: dict[str, Any], options: dict[str, Any], n_threads: int | None, offset: str | None = None
) -> Immutable:
    """Rebuild a pickled custom loss or metric."""
    fields: dict[str, Any] = {"_recording": Recording.from_stored(recording), "_options": options}
    if role == "loss":
        return class_of_loss(options)(**fields, n_threads=n_threads, _offset=offset)
    return class_of_metric(options)(**fields, n_threads=n_threads)


restore = restore_custom  # as pickles of 0.2 and 0.3 name it


def read_loss(entries: Entries, n_threads: int | None) -> "CustomLoss":
    recording, options = dict_form.read_loss(entries)
    return class_of_loss(options)(_recording=recording, _options=options, n_threads=n_threads)


def read_metric(entries: Entries, n_threads: int | None) -> "CustomMetric":
    recording, options = dict_form.read_metric(entries)
    return class_of_metric(options)(_recording=recording, _options=options, n_threads=n_threads)
