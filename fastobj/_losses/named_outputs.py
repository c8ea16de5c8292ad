"""The base class of losses that give one label several named outputs."""

from .._model.description import describe
from .base import Loss


class LossWithOutputs(Loss):
    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of margins, and of `predict`."""
        return describe(self).outputs.names
