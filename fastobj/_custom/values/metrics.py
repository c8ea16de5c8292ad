"""A recorded formula as a metric."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastobj_kernels.deferred import LateModule
from fastobj_kernels.formulas.scores import whole_label
from fastobj_kernels.scalar import Formula

from ..._data import columns, unrounded
from ..._data.arrays import width
from ..._data.rows import Rows
from ..._graph.algebra import add, substitute
from ..._model import links
from ..._model.description import describe
from ..._model.objective import Objective
from ..._model.outputs import ClassChances, OneTarget, PerName
from ..._model.public_paths import stored
from ..._model.ranges import CLASS, FINITE, PROBABILITY, classes
from ..._passes.sweep import Precomputed, Sweep
from ...metrics._base import Metric, safe_name
from ...metrics._description import MetricDescription
from .. import dict_form, missing
from ..class_symbols import MAX_CLASSES
from ..compiling import Compiler
from ..stand_ins import column
from .base import Custom

# A plain formula needs none of these, whose import would be a tenth of a short script's time.
if TYPE_CHECKING:
    from .. import across_rows, softmax
else:
    across_rows, softmax = (LateModule(f"fastobj._custom.{name}") for name in ("across_rows", "softmax"))


@stored
class CustomMetric(Custom, Metric):
    """A metric made by `custom_metric`. Its parameters are its attributes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        has_outputs = not isinstance(self._recording.links, str)
        self._set(maximize=self._options["maximize"], takes_margin=has_outputs, _coupled=None, _compiled=None)
        self._compile()

    def _compile(self) -> None:
        recording = self._compilable
        if recording.is_coupled or self.takes_margin:
            self._set(_coupled=across_rows.formula_of(recording, *recording.formulas))
        else:
            compiler = Compiler(recording, recording.formulas)
            self._set(_values=compiler.arguments, _compiled=compiler.formula(*recording.formulas))

    def _describe(self) -> MetricDescription:
        recording, traits = self._recording, across_rows.traits_of(self._recording)
        if self.takes_margin:
            traits |= {"outputs": PerName(tuple(dict(self._options["link"]))), "score_noun": "margin"}
        elif recording.couples_rows and not recording.multi_target:
            traits["outputs"] = OneTarget()
        return self._description_with(columns=recording.columns, **traits)

    def _require_fit(self, loss: Objective) -> None:
        super()._require_fit(loss)
        if self.takes_margin:
            across_rows.require_same_outputs(describe(self).title, dict(self._options["link"]), loss)

    def _entries(self) -> dict[str, Any]:
        return {"name": "custom_metric"} | dict_form.metric_entries(self._recording, self._options)

    def _log_name(self) -> str:
        return safe_name(self._options["name"], self.maximize, keeps_spaces=True)

    def _arguments(self) -> Sequence[float]:
        return self._values

    def _row_formula(self) -> Formula:
        return self._compiled

    def _fuses(self, link: links.Link) -> bool:
        return super()._fuses(link) and self._coupled is None and not isinstance(self._compiled, Precomputed)

    def _predictions_of(self, rows: Rows, link: links.Link) -> Rows:
        return rows if self.takes_margin else super()._predictions_of(rows, link)

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        """The formula runs in float64, on each input plus what float32 has rounded off it."""
        assert rows.unrounded is not None
        if self._coupled is not None:
            exact = columns.select_exactly(row_data, self._recording.columns, len(rows.labels))
            wide = {name: column.astype(np.float64, copy=False) for name, column in exact.items()}
            return self._of_scores(dataclasses.replace(rows, columns=wide), links.IDENTITY)
        self._of_scores(dataclasses.replace(rows, unrounded=None), links.IDENTITY)  # for its checks
        recording, (formula,) = self._recording, self._recording.formulas
        given = {"prediction": rows.unrounded.scores, "y": rows.unrounded.labels}
        given |= columns.select_exactly(row_data, recording.columns, len(rows.labels))
        rounded, inputs = {"prediction": rows.scores, "y": rows.labels} | rows.columns, dict(rows.columns)
        for name, values in given.items():
            # A per-row column may be infinite, and then has no rest.
            inputs[rest := f"rest of {name}"] = np.nan_to_num(
                unrounded.remainder(values, rounded[name]), posinf=0, neginf=0
            )
            formula = substitute(formula, {column(name): add(column(name), column(rest))})
        compiler = Compiler(dataclasses.replace(recording, columns=tuple(inputs)), [formula], is_wide=True)
        sweep = Sweep(describe(self), dataclasses.replace(rows, columns=inputs), FINITE)
        return float(self._finish(*sweep.sums(compiler.formula(formula), compiler.arguments)))

    def _is_one_pass(self) -> bool:
        return self._coupled is None and not self._recording.columns

    def _evaluate(self, rows: Rows, link: links.Link) -> Any:
        if self._coupled is not None:
            return across_rows.mean_value(self._coupled, describe(self), rows)
        value = super()._evaluate(rows, link)
        if missing.with_missing(rows):
            count = missing.counter(self._recording)
            missing.refuse_if_decisive(
                count, self._recording.formulas, describe(self), self._predictions_of(rows, link)
            )
        return value


@stored
class CustomClassMetric(CustomMetric):
    """A metric made by `custom_metric(link="softmax")`."""

    def _compile(self) -> None:
        recording = self._recording
        if recording.is_coupled:
            self._set(_coupled=across_rows.formula_of(recording, *recording.formulas))
        else:
            self._set(_summing=softmax.summing(recording), _needs=softmax.needs_of(recording))

    def _describe(self) -> MetricDescription:
        recording = self._recording
        traits = across_rows.traits_of(recording) | {"labels": CLASS, "needs_classes": True}
        outputs = ClassChances(n_classes=recording.n_classes, most=MAX_CLASSES)
        return self._description_with(columns=recording.columns, outputs=outputs, **traits)

    def _fuses(self, link: links.Link) -> bool:
        return False

    def _is_one_pass(self) -> bool:
        return False

    def _of_unrounded(self, rows: Rows, row_data: Any) -> float:
        return self._of_scores(dataclasses.replace(rows, unrounded=None), links.IDENTITY)

    def _evaluate(self, rows: Rows, link: links.Link) -> Any:
        description = describe(self)
        Sweep(description, dataclasses.replace(rows, columns={}), classes(width(rows.scores)), PROBABILITY).sums(
            whole_label
        )
        if self._coupled is not None:
            return super()._evaluate(rows, link)
        totals = self._needs.sweep(description, rows, "the value").totals(*self._summing.on(rows))
        count = partial(softmax.count_flagged, self._recording)
        missing.refuse_if_decisive(count, self._recording.formulas, description, rows)
        return self._finish(*totals)


def class_of_metric(options: dict[str, Any]) -> type[CustomMetric]:
    return CustomClassMetric if options.get("link") == "softmax" else CustomMetric
