"""The catalogue, by family. Each class is exported by `fastobj`."""

import lazy_loader

_HOMES = {
    "binary": ["Focal", "Logistic"],
    "deviance": ["Gamma", "NegativeBinomial", "Poisson", "Tweedie"],
    "grouped": ["GroupSoftmax", "GroupSquaredError", "LambdaRank"],
    "kinked": ["AbsoluteError", "AbsolutePercentageError", "Quantile"],
    "multiclass": ["Softmax", "SoftmaxFocal"],
    "ordinal": ["Ordinal"],
    "robust": ["Cauchy", "Fair", "Huber", "Linex", "LogCosh", "PseudoHuber"],
    "squared": ["AsymmetricSquaredError", "Expectile", "SquaredError", "SquaredLogError", "SquaredPercentageError"],
    "survival": ["AFT", "Cox"],
}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_HOMES)
