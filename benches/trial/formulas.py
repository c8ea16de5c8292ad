"""Losses as people write them: traders, insurers, planners and the entrants of competitions."""

import numpy as np
from scipy.special import gammaln

import fastobj

from .shares import Problem

PROBLEMS = {}
# Each function, with the options of its `custom_loss`.
FORMULAS = {}


def problem(labels, **options):
    def add(formula):
        PROBLEMS[formula.__name__] = Problem(fastobj.custom_loss(**options)(formula)(), labels)
        FORMULAS[formula.__name__] = formula, options
        return formula

    return add


def log_loss(y, margin):
    return np.logaddexp(0, margin) - y * margin


def sigmoid(m):
    return 1 / (1 + np.exp(-m))


def chance_of_label(y, p):
    return np.where(y == 1, p, 1 - p)


@problem("tiny")
def pinball_and_a_little_square(y, prediction):
    return np.where(y >= prediction, 0.9, 0.1) * np.abs(y - prediction) + 0.01 * (y - prediction) ** 2


@problem("zeros")
def smape(y, prediction):
    return 2 * np.abs(prediction - y) / (np.abs(y) + np.abs(prediction) + 0.1)


@problem("amount")
def dead_zone(y, prediction):
    return np.maximum(np.abs(prediction - y) - 0.1 * y, 0)


@problem("amount")
def capped_relative(y, prediction):
    return np.minimum(np.abs(prediction / y - 1), 0.5)


@problem("amount")
def root_error(y, prediction):
    return np.sqrt(np.abs(prediction - y) + 1e-3 * y)


@problem("centred")
def welsch(y, prediction):
    return 1 - np.exp(-2 * (prediction - y) ** 2)


@problem("centred")
def fourth_power(y, prediction):
    return (prediction - y) ** 4


@problem("amount")
def square_above_line_below(y, prediction):
    return np.where(prediction > y, (prediction - y) ** 2 / y, y - prediction)


@problem("centred")
def wrong_sign_costs(y, prediction):
    return np.where(prediction * y < 0, 5.0, 1.0) * (prediction - y) ** 2


@problem("centred")
def trading_profit(y, prediction):
    return -y * np.tanh(prediction)


@problem("amount")
def newsvendor(y, prediction, cost):
    return cost * prediction - 4 * np.minimum(prediction, y)


@problem("amount", link="log")
def lost_bid(y, prediction):
    return -prediction / y * sigmoid(10 * (1 - prediction / y))


@problem("zeros", link="log")
def absolute_count(y, prediction):
    return np.abs(prediction - y)


@problem("amount", link="log")
def arctan_percentage(y, prediction):
    return np.arctan(np.abs(prediction / y - 1))


@problem("rare", link="logit")
def generalised_entropy(y, prediction):
    return (1 - chance_of_label(y, prediction) ** 0.7) / 0.7


@problem("rare", link="logit")
def expected_cost(y, prediction, cost):
    return y * (1 - prediction) * 10 * cost + (1 - y) * prediction


@problem("half", link="logit")
def savage(y, prediction):
    return (1 - chance_of_label(y, prediction)) ** 2


@problem("half", link="logit")
def ramp(y, margin):
    return np.clip(1 - (2 * y - 1) * margin, 0, 2)


@problem("rare", link="logit")
def exponential(y, margin):
    return np.exp(-(2 * y - 1) * margin)


@problem("rare", link="logit")
def poly_one(y, margin):
    return log_loss(y, margin) + 2 * (1 - chance_of_label(y, sigmoid(margin)))


@problem("rare", link="logit")
def sigmoid_loss(y, prediction):
    return 1 - chance_of_label(y, prediction)


@problem("centred")
def unbiased(y, prediction):
    return np.abs(prediction - y) + 5 * np.abs(np.mean(prediction - y))


@problem("half", link="logit")
def absolute_gap(y, margin, member):
    p = sigmoid(margin)
    return log_loss(y, margin) + np.abs(
        np.sum(p * member) / np.sum(member) - np.sum(p * (1 - member)) / np.sum(1 - member)
    )


@problem("half", link="logit")
def budget(y, margin):
    return log_loss(y, margin) + 3 * np.maximum(np.mean(sigmoid(margin)) - 0.3, 0)


@problem("rare", link="logit")
def balanced_accuracy(y, prediction):
    return 1 - (np.sum(prediction * y) / np.sum(y) + np.sum((1 - prediction) * (1 - y)) / np.sum(1 - y)) / 2


@problem("rare", link="logit")
def soft_mcc(y, prediction):
    p, q = np.mean(prediction), np.mean(y)
    return 1 - (np.mean(prediction * y) - p * q) / np.sqrt(p * (1 - p) * q * (1 - q) + 1e-9)


@problem("rare", link="logit")
def tversky(y, prediction):
    hit = np.sum(prediction * y)
    return 1 - hit / (hit + 0.3 * np.sum(prediction * (1 - y)) + 0.7 * np.sum((1 - prediction) * y))


@problem("bag any", link="logit", groups="bag")
def any_row(y, margin, bag):
    return log_loss(y, bag.max(margin))


@problem("bag max", groups="bag")
def peak(y, prediction, bag):
    return (bag.max(prediction) - y) ** 2


@problem("bag mean", groups="bag")
def pinball_of_the_mean(y, prediction, bag):
    gap = y - bag.mean(prediction)
    return np.maximum(0.8 * gap, -0.2 * gap)


@problem("amount", groups="era")
def absolute_bias_in_each_era(y, prediction, era):
    return np.abs(prediction - y) + 2 * np.abs(era.mean(prediction - y))


@problem("grades")
def kappa(y, prediction):
    return np.mean((prediction - y) ** 2) / (np.mean((prediction - np.mean(y)) ** 2) + np.var(y))


@problem("centred", groups="era")
def sharpe(y, prediction, era):
    gain = era.mean(np.tanh(prediction) * y)
    return -np.mean(gain) / np.sqrt(np.var(gain) + 0.01)


@problem("centred", groups="bag")
def worst_row(y, prediction, bag):
    return bag.max(np.abs(prediction - y))


@problem("centred")
def same_spread(y, prediction):
    return (prediction - y) ** 2 + 3 * np.abs(np.var(prediction) - np.var(y))


@problem("centred", groups="bag")
def portfolio(y, margin, bag):
    return -bag.sum(y * np.exp(margin)) / bag.sum(np.exp(margin))


@problem("returns")
def profit_after_costs(y, prediction):
    position = np.tanh(prediction)
    return 0.001 * np.abs(position) - position * y


@problem("returns")
def kelly(y, prediction):
    return -np.log1p(5 * np.tanh(prediction) * y)


@problem("returns")
def sortino(y, prediction):
    gain = np.tanh(prediction) * y
    return -np.mean(gain) / np.sqrt(np.mean(np.minimum(gain, 0) ** 2) + 1e-6)


@problem("returns", groups="era")
def drawdown(y, prediction, era):
    gain = np.tanh(prediction) * y
    return 0.01 * era.max(-era.cumsum(gain)) - gain


@problem("classes", link="softmax")
def short_flat_or_long(y, prediction):
    payoff = np.array([[1.0, 0, -2], [-0.5, 0, -0.5], [-6, 0, 8]])
    return -np.sum(prediction * (y @ payoff), axis=1)


@problem("claims", link="log")
def balanced_tweedie(y, prediction):
    deviance = 4 * (np.sqrt(prediction) - np.sqrt(y)) ** 2 / np.sqrt(prediction)
    return deviance / np.sqrt(np.mean(y)) + 5 * np.abs(np.sum(prediction) / np.sum(y) - 1)


@problem("amount")
def excess_layer(y, prediction):
    return (np.clip(prediction - 100, 0, 900) - np.clip(y - 100, 0, 900)) ** 2


@problem("amount", link="log")
def premium_and_conversion(y, prediction):
    return -(prediction - 0.7 * y) * sigmoid(6 * (1 - prediction / y))


@problem("claims", outputs={"shape": "log", "chance": "logit", "severity": "log"})
def frequency_and_severity(y, shape, chance, severity):
    scaled = shape * np.maximum(y, 1e-6) / severity
    return np.where(y > 0, gammaln(shape) + scaled - shape * np.log(scaled) - np.log(chance), -np.log(1 - chance))


@problem("amount")
def error_and_bias(y, prediction):
    return (np.sum(np.abs(prediction - y)) + np.abs(np.sum(prediction - y))) / np.sum(y)


@problem("zeros", link="log")
def fill_rate(y, prediction):
    served = np.sum(np.minimum(prediction, y)) / np.sum(y)
    return np.maximum(prediction - y, 0) / np.mean(y) + 20 * np.maximum(0.9 - served, 0)


@problem("amount", outputs={"low": "identity", "high": "identity"})
def interval_score(y, low, high):
    return high - low + 10 * (np.maximum(low - y, 0) + np.maximum(y - high, 0))


@problem("grades")
def late_costs_more(y, prediction):
    return np.where(prediction < y, np.expm1((y - prediction) / 1.3), np.expm1(prediction - y))


@problem("amount")
def missed_deadline(y, prediction):
    return np.abs(prediction) / 2000 + sigmoid((y - prediction) / 20)


@problem("amount", outputs={"confidence": "log", "volume": "identity"})
def clipped_laplace(y, confidence, volume):
    width = np.maximum(confidence, 7)
    return np.sqrt(2) * np.minimum(np.abs(y - volume), 1000) / width + np.log(width)


@problem("classes", link="softmax")
def macro_f1(y, prediction):
    hits = np.sum(prediction * y, axis=0)
    return 1 - np.mean(0 * y + 2 * hits / np.sum(prediction + y, axis=0), axis=1)


@problem("classes", link="softmax")
def noise_robust_classes(y, prediction):
    return (1 - np.sum(y * prediction, axis=1) ** 0.7) / 0.7


@problem("rare", link="logit")
def median_significance(y, prediction):
    return -np.sum(prediction * y) / np.sqrt(np.sum(prediction * (1 - y)) + 10)


PROBLEMS["Quantile and AbsoluteError"] = Problem(fastobj.Quantile(alpha=0.9) + 0.1 * fastobj.AbsoluteError(), "amount")
PROBLEMS["Logistic and Tversky"] = Problem(0.1 * fastobj.Logistic() + PROBLEMS["tversky"].loss, "rare")
