"""A recorded formula as a loss or metric like any other, from a pickle or a dictionary."""

from ..._model.plain_data import Entries
from .. import dict_form
from .base import restore_custom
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


restore = restore_custom  # as pickles of 0.2 and 0.3 name it


def read_loss(entries: Entries, n_threads: int | None) -> "CustomLoss":
    recording, options = dict_form.read_loss(entries)
    return class_of_loss(options)(_recording=recording, _options=options, n_threads=n_threads)


def read_metric(entries: Entries, n_threads: int | None) -> "CustomMetric":
    recording, options = dict_form.read_metric(entries)
    return class_of_metric(options)(_recording=recording, _options=options, n_threads=n_threads)
