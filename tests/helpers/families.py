"""The manual's table of which loss works in which entry point, with a problem to learn for each of its rows."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest

import fastobj as fo
from tests.helpers import ROOT
from tests.helpers.problems import X, labels, needs_starts
from tests.helpers.references import XGBOOST

ROUNDS = 8
GROUPS = np.arange(len(X)) // 20
CENSORED = labels("positive") * np.where(np.arange(len(X)) % 4, 1, -1)


@dataclass
class Problem:
    loss: fo.Loss
    y: np.ndarray
    estimator: str = "Regressor"
    row_data: dict = field(default_factory=dict)
    qid: np.ndarray | None = None
    refusal: str | None = None  # what each "no" must say
    marks: tuple = ()

    def value(self, margins):
        return self.loss.value(self.y, margins, row_data=self.row_data | {"qid": GROUPS})


@fo.custom_loss
def costly(y, margin, cost):
    return cost * (margin - y) ** 2


@fo.custom_loss(groups="era")
def with_totals(y, margin, era):
    return (margin - y) ** 2 + era.mean(margin - y) ** 2 + np.mean(margin - y) ** 2


@fo.custom_loss(outputs={"centre": "identity", "width": "log"})
def laplace(y, centre, width):
    return np.log(width) + np.abs(y - centre) / width


needs_quantiles = pytest.mark.skipif(XGBOOST < (3, 4), reason="several quantiles in one model need XGBoost 3.4")
no_held_out_rows = pytest.mark.filterwarnings("ignore:.*the spread is that of the training residuals")
SEVERAL_OUTPUTS = {"refusal": "one column of predictions", "marks": (needs_starts, no_held_out_rows)}
PROBLEMS = {
    "Several quantiles in one model; distributions, and other losses of several outputs": [
        Problem(fo.Quantile(alpha=[0.1, 0.9]), labels("real"), refusal="quantile", marks=(needs_quantiles,)),
        Problem(fo.distributions.Gamma(), labels("positive"), **SEVERAL_OUTPUTS),
        Problem(laplace(), labels("real"), **SEVERAL_OUTPUTS),
    ],
    "Cox, with no strata, on several workers": [Problem(fo.Cox(), CENSORED, refusal="orders all rows at once")],
    "Any other, of the catalogue or your own": [
        Problem(fo.Poisson(), labels("count")),
        Problem(fo.Focal(), labels("binary"), "Classifier"),
        Problem(fo.Softmax(), labels("classes"), "Classifier"),
        Problem(fo.Ordinal(), labels("classes"), "Classifier"),
        Problem(fo.LambdaRank(), labels("classes"), "Ranker", qid=GROUPS),
        Problem(fo.GroupSoftmax(), labels("binary"), "Ranker", qid=GROUPS),
        Problem(fo.GroupSquaredError(by="era"), labels("real"), row_data={"era": GROUPS % 7}),
        Problem(with_totals(), labels("real"), row_data={"era": GROUPS % 7}),
        Problem(fo.AFT(), CENSORED),
        Problem(costly(), labels("real"), row_data={"cost": 1 + X[:, 3] ** 2}),
        Problem(fo.Poisson().with_offset("shift"), labels("count"), row_data={"shift": X[:, 4] / 4}),
    ],
}


def read_table():
    """For each entry point, whether each family works there."""
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    text = page.split("## Which loss works where")[1].split("\n\n")[1]
    words = re.sub(r'\]\(.*?\)|[\["`]', "", text)
    (_, *entry_points), _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in words.splitlines())
    return {
        entry_point: {family: {"yes": True, "no": False}[cells[index].split(",")[0]] for family, *cells in rows}
        for index, entry_point in enumerate(entry_points)
    }


TABLE = read_table()


def cells(entry_point):
    return [
        pytest.param(problem, works, id=repr(problem.loss), marks=problem.marks)
        for family, works in TABLE[entry_point].items()
        for problem in PROBLEMS[family]
    ]


def assert_cell_holds(problem, works, margins_after_training):
    if not works:
        with pytest.raises(ValueError, match=problem.refusal or "^$"):
            margins_after_training(problem)
        return
    margins = margins_after_training(problem)
    constant = np.broadcast_to(margins.mean(axis=0), margins.shape)
    assert problem.value(margins) < 0.97 * problem.value(constant)
