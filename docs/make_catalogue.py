"""Write `catalogue.md` and its plots from the classes. Run `python docs/make_catalogue.py` after changing one."""

import inspect
from pathlib import Path

import fastobj
from fastobj._model.description import describe

DOCS = Path(__file__).parent
LOSSES = [
    cls()
    for cls in (getattr(fastobj, name) for name in fastobj.__all__)
    if isinstance(cls, type) and issubclass(cls, fastobj.Loss) and cls is not fastobj.Loss
]
# The others have no curve, since a row's loss depends on the other rows.
PLOTTED = [loss for loss in LOSSES if describe(loss).grouping is None]
INTRODUCTION = """\
<!-- Written by docs/make_catalogue.py from the docstrings. -->
# Catalogue

## Which one do I want?

| I want | Loss | Metric |
|---|---|---|
| The mean | `SquaredError` | `RMSE`, `R2` |
| The median, or an interval | `AbsoluteError`, [`Quantile`](unseen-rows.md) | `MAE`, `Pinball`, `Coverage` |
| The mean, without outliers pulling it | `Huber`; smoother: `PseudoHuber`, `LogCosh`, `Fair` | `MAE` |
| Far outliers ignored altogether | `Cauchy` | `MAE` |
| One side to cost more | `AsymmetricSquaredError`, `Expectile`; steeply: `Linex` | the loss |
| Relative error | `SquaredLogError`, `AbsolutePercentageError`, `SquaredPercentageError` | `RMSLE`, `MAPE`, `RMSPE` |
| Counts | `Poisson`; overdispersed: `NegativeBinomial` | `PoissonDeviance` |
| Positive amounts | `Gamma`; with many zeros: `Tweedie` | `GammaDeviance`, `TweedieDeviance` |
| Two classes | `Logistic`; focused on hard rows: `Focal` | `LogLoss`, `F1`, `MCC` |
| Several classes | `Softmax`, `SoftmaxFocal` | `MultiLogLoss`, `Accuracy`, `QuadraticKappa` |
| Positives scored above negatives | `Logistic` | `AUC`, `KS`; for a rare class `AveragePrecision` |
| Large amounts scored above small ones | `Tweedie`, `Poisson` | `Gini`, `Capture` |
| [The best rows of a query first](ranking-and-groups.md#ranking) | `LambdaRank` | `NDCG`, `MAP`, `MRR` |
| The winner of each group | `GroupSoftmax` | the loss, `MRR` |
| Differences within a group | `GroupSquaredError` | `Pearson` or `Spearman`, with `by=` |
| [Times that may be censored](survival.md) | `Cox`, `AFT` | the loss, `Concordance` |
| [A whole distribution](distributions.md) | One of [these](#distributions) | the loss, `CRPS`, `Coverage` |
| Rows from their totals, a fairness penalty, pairs of my own | [write it across rows](across-rows.md) | the same |
| Something else | [write it](custom-losses.md) | [write it](custom-metrics.md) |

## Losses

The formulas use these symbols. The [glossary](glossary.md) explains the terms.

| Symbol | Is |
|---|---|
| y, m, r | The label, the margin, and the residual m − y |
| μ, p | eᵐ, and a predicted probability |
| g, h | The gradient and the Hessian |
| K | The number of classes |
| α, γ, δ | The parameters `alpha`, `gamma` and `delta` |
| [S](hessians.md#the-scale-s) | The size of a typical residual |
| [H](hessians.md#secants) | The haste: 0.3 over the learning rate, but from 1 to 3 |
| [c](hessians.md#the-factor-c) | A factor that brings the mean Hessian to 1 |
"""
DISTRIBUTIONS = """\
## Distributions

These are in `fastobj.distributions`, and have [a page of their own](distributions.md). Links are in brackets.

| Distribution | Outputs | A label is | Definition |
|---|---|---|---|"""
METRICS = """\
## Metrics

These are in `fastobj.metrics`. All are weighted, and take predictions p. They follow scikit-learn's
definition where it has one.

- With several targets they average over all cells, as XGBoost does. `R2` and the metrics of classes
  average each target's value.
- `Accuracy`, `F1`, `MCC` and `QuadraticKappa` also take class numbers, of up to 2,000 classes.
- Those with `by` [sort or group rows](ranking-and-groups.md). With several outputs they average each one's value.

| Metric | Definition | Better |
|---|---|---|"""


def in_a_cell(value):
    return " ".join(inspect.getdoc(value).split()).replace("|", r"\|")


def page():
    parts = [INTRODUCTION]
    for loss in LOSSES:
        name = type(loss).__name__
        facts = f"`fastobj.{loss!r}`. Link: {describe(loss).link.name}. A label is {describe(loss).labels}."
        parts += [f"### {name}\n\n{facts}\n\n{inspect.getdoc(loss)}\n"]
        parts += [f"![{name}, its gradient and its Hessian](plots/{name}.png)\n"] if loss in PLOTTED else []
    parts += [DISTRIBUTIONS]
    for name in fastobj.distributions.__all__:
        loss = getattr(fastobj.distributions, name)()
        outputs = ", ".join(f"`{output}` ({link})" for output, link in describe(loss).link.names_of_links.items())
        parts += [f"| `{loss!r}` | {outputs} | {describe(loss).labels} | {in_a_cell(loss)} |"]
    parts += ["", METRICS]
    for name in fastobj.metrics.__all__:
        metric = getattr(fastobj.metrics, name)()
        better = ("higher" if metric.maximize else "lower") if describe(metric).target is None else "at its level"
        parts += [f"| `{metric!r}` | {in_a_cell(metric)} | {better} |"]
    return "\n".join(parts) + "\n"


def plot(loss, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4, 2.2), layout="constrained")
    loss.plot(figure.subplots())
    figure.savefig(path, dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    (DOCS / "catalogue.md").write_text(page(), encoding="utf-8")
    (DOCS / "plots").mkdir(exist_ok=True)
    for loss in PLOTTED:
        plot(loss, DOCS / "plots" / f"{type(loss).__name__}.png")
