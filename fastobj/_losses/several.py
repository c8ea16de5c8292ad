"""The base class of losses that give one label several named outputs."""

from .._core.description import describe
from .._core.outputs import Named
from .base import Loss


class SeveralOutputs(Loss):
    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of margins, and of `predict`."""
        outputs = describe(self).outputs
        assert isinstance(outputs, Named)
        return outputs.names
