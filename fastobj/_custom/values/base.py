"""What custom losses and metrics share as values."""

import dataclasses
from typing import Any, Self

from fastobj_kernels.deferred import LateModule

from ..._graph.algebra import in_the_lower_tail
from ..._losses.base import Loss
from ..._model.description import describe
from ..._model.immutable import Immutable
from ..recording import Recording, detached

# What rebuilds a pickle must know every subclass, and so comes after them.
_stored = LateModule("fastobj.stored")


class Custom(Immutable):
    _recording: Recording
    _options: dict[str, Any]

    @property
    def _name(self) -> str:
        return self._recording.name

    def _parameters(self) -> dict[str, Any]:
        return {name: detached(value) for name, value in self._recording.parameters.items()}

    @property
    def _compilable(self) -> Recording:
        """The recording, in the form in which float32 loses the fewest digits."""
        return dataclasses.replace(self._recording, formulas=tuple(map(in_the_lower_tail, self._recording.formulas)))

    def _identity(self) -> Any:
        return self._recording.identity(), self._options, describe(self).offset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._recording.parameters:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return detached(self._recording.parameters[name])

    def replace(self, **parameters: Any) -> Self:
        n_threads = parameters.pop("n_threads", self.n_threads)
        return super().replace(_recording=self._recording.with_parameters(parameters), n_threads=n_threads)

    def __reduce__(self) -> tuple[Any, ...]:
        role = "loss" if isinstance(self, Loss) else "metric"
        fields = role, self._recording.stored(), self._options, self.n_threads, describe(self).offset
        return _stored.restore_custom, fields
