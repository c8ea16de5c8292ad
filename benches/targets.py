"""Run every benchmark, and print each of the project's speed and memory targets beside what was reached.

It fails if any is missed.
Given the JSON files of finished runs, it only prints, and leaves out the targets whose cases did not run.
"""

import sys
from functools import partial
from typing import NamedTuple

from .limits_of_targets import limit_of
from .results import BIG, MILLION, PEERS, Results, column, gains, median, run, span, table
from .sweep.sorts import SORTS
from .sweep.tables import LARGE, SMALL

GAINS_OF_JOBS = {"AUC": 1.6, "ranking20": 1.6, "ranking100": 3.3, "ranking1000": 3, "Cox": 2.2, "AFT": 1.5}
GAINS_OF_SMALL_JOBS = {
    "SquaredError": 0.9, "Cox": 1.0, "AUC": 1.1, "AFT": 1.0,
    "ranking20": 1.12, "ranking100": 1.88, "ranking1000": 2.41,
}  # fmt: skip
ON_EVERY_CORE = ("Cox", "metrics.Concordance", "metrics.NDCG", "Poisson with an offset")


class Target(NamedTuple):
    measure: str
    figures: dict[str, float]
    bound: float
    is_gain: bool = False

    def missed(self):
        """A figure that is NaN is missed too."""
        return {
            name: value
            for name, value in self.figures.items()
            if not (value >= self.bound if self.is_gain else value <= self.bound)
        }

    def row(self):
        missed = "; ".join(f"{name} ({value:.2f})" for name, value in self.missed().items())
        verdict = (missed, limit_of(self.measure)) if missed else ("no", "")
        return [self.measure, f"{'≥' if self.is_gain else '≤'} {self.bound:g}", span(self.figures, 2), *verdict]


def median_of(cases, name):
    figures = column(cases, name)
    return {"median": median(figures)} if figures else {}


def among(cases, *parts):
    """The cases that have one of these as a part of their name."""
    return {name: case for name, case in cases.items() if {*name.split(", ")} & {*parts}}


def of_ordered_rows(select):
    for name, bound in GAINS_OF_JOBS.items():
        cases = among(select("job", MILLION, "20", None), name)
        yield Target(f"The job {name}, gain on the built-ins", gains(cases, "built-in"), bound, True)
    yield Target("A job in xgb.train, × fastobj.train", gains(select("job", MILLION, "20", None), "drop-in"), 1.05)
    for name, weights, bound in (("AUC", "unweighted", 6), ("AUC", "weighted", 4), ("AP", None, 5)):
        cases = select("beside_xgboost", MILLION, None, name, weights)
        yield Target(f"{name}, {weights or 'either way'}, gain on XGBoost's", gains(cases, "built-in"), bound, True)
    yield Target(
        "A metric that sorts, gain on its peer", gains(select("ordered_metric", MILLION, None), "peer"), 5, True
    )
    shapes = column(select("shapes", MILLION, None), "per_row")
    per_row = {f"{name} with {shape}": value for name, found in shapes.items() for shape, value in found.items()}
    yield Target("Unusual shapes, time per row × the usual", per_row, 1.5)


def of_small_jobs(select):
    ordered, elementwise = select("job", "20000", "20", None), select("training", "20000", None, "evaluated")
    for name, bound in GAINS_OF_SMALL_JOBS.items():
        figures = gains(among(ordered | elementwise, name), "built-in")
        yield Target(f"{name} on 20k rows, gain on the built-ins", figures, bound, True)
    yield Target("A second process, CPU time × NumPy's", column(select("second_process", None), "NumPy"), 1.3)


def of_many_cores(select):
    busy = column(select("serial_share", None), "busy").get("4000000", {})
    chosen = {name: busy[name] for name in ON_EVERY_CORE if name in busy}
    yield Target("4M rows on two threads, CPU time × wall time", chosen, 1.8, True)
    yield Target("Own threads on 1M rows, × the team", column(select("own_threads", MILLION, None), "team"), 1.1)
    yield Target("Own threads on 20k rows, × serial", column(select("own_threads", "20000", None), "serial"), 1)
    of_normal = select("forecast_metric", MILLION, "Normal", None, None)
    yield Target("CRPS and Coverage of Normal, × its likelihood", column(of_normal, "likelihood"), 5)
    incomplete = among(select("forecast_metric", MILLION, None, None, None), "Gamma", "StudentT")
    yield Target("CRPS and Coverage of Gamma and StudentT, × the likelihood", column(incomplete, "likelihood"), 15)
    millionths = {name: 1e6 * error for name, error in column(of_normal | incomplete, "error").items()}
    yield Target("Their distance from SciPy's, in millionths", millionths, 10)


def of_calls(select):
    losses, inside = select("loss", None, BIG, "all", "unweighted"), select("call_inside", None, MILLION)
    far = {name: case for name, case in losses.items() if case["limit"] > 1.15 and case.keys() & PEERS}
    on_peers = {name: 1 / max(case.get(peer, 0) for peer in PEERS) for name, case in far.items()}
    added = {name: case["ms"] * (1 - 1 / case["NumPy"]) for name, case in select("jit", None, "1000").items()}
    return [
        Target("A loss, × limit", median_of(losses, "limit"), 1.25),
        Target("A loss with weights, × limit", median_of(select("loss", None, BIG, "all", "weighted"), "limit"), 1.25),
        Target("Every loss, × limit", column(losses, "limit"), 2.5),
        Target("Softmax, × limit", column(among(losses, "Softmax"), "limit"), 2.2),
        Target("Softmax, gain on NumPy", gains(among(losses, "Softmax"), "NumPy"), 8, True),
        Target("A loss above 1.15 × limit, gain on the fastest peer", on_peers, 3, True),
        Target(
            "A loss on 10k rows, × NumPy", median_of(select("loss", None, "10000", "all", "unweighted"), "NumPy"), 1
        ),
        Target("A loss on 1M rows inside training, gain on one thread", median_of(inside, "speedup"), 1.5, True),
        Target("Or the same call, × limit", median_of(inside, "limit"), 1.25),
        Target("A metric, × limit", median_of(select("metric", None, BIG, "all"), "limit"), 1.5),
        Target("custom_loss, × the catalogue's kernel", column(select("custom_loss", None, BIG), "kernel"), 2),
        Target("jit, × limit", column(select("jit", None, BIG), "limit"), 1.5),
        Target("jit on 1,000 rows, added ms", added, 0.3),
    ]


def of_several_outputs(select):
    calls = select("distribution", None, BIG)
    twins = select("custom_twin", None, BIG) | select("custom_softmax", None, BIG)
    return [
        Target("Normal, × limit", column(among(calls, "Normal"), "limit"), 2),
        Target("A distribution, gain on NumPy and SciPy", gains(calls, "NumPy"), 8, True),
        Target("custom_loss of several outputs, × the catalogue's kernel", column(twins, "kernel"), 2),
        Target("Training Normal, × reg:normal", column(select("normal", MILLION, None), "built-in"), 1.15),
    ]


def of_scores(select):
    thresholds, grades = select("best_threshold", MILLION, None), select("ordinal", MILLION, None)
    return [
        Target("The best threshold, gain on scikit-learn's curve", gains(thresholds, "scikit-learn"), 10, True),
        Target("Ordinal with 8 grades, gain on multi:softprob", gains(grades, "built-in"), 5, True),
    ]


def of_across_rows(select):
    of_mean, shapes = partial(select, "mean_of_bags", MILLION), select("shapes_of_bags", MILLION, None)

    def unusual(key):
        return {f"{name} with {shape}": x for name, found in column(shapes, key).items() for shape, x in found.items()}

    return [
        Target("A bag's mean on sorted rows, gain on np.bincount", gains(of_mean("sorted"), "NumPy"), 3, True),
        Target("The same on shuffled rows", gains(of_mean("shuffled"), "NumPy"), 1.3, True),
        Target("A custom loss of groups, × its twin", column(select("twin_of_groups", MILLION, None, None), "twin"), 2),
        Target("Unusual groups, time per row × the usual", unusual("per_row"), 2),
        Target("Unusual groups, memory per row × the usual", unusual("memory"), 2),
    ]


def of_training(select):
    trainings = select("training", None, None, None)
    small = among(trainings, "20000")
    larger = {name: case for name, case in trainings.items() if name not in small}
    log_error = among(select("training", None, "SquaredLogError", "evaluated"), MILLION, "5000000")
    return [
        Target("Training on 20k rows, × replay", column(small, "replay"), 1.1),
        Target("Training on more, × replay", column(larger, "replay"), 1.05),
        Target("Training, × NumPy", column(trainings, "NumPy"), 1),
        Target("Training with threads, × serial kernels", column(select("threads", None, None), "serial"), 1.03),
        Target("Squared log error and RMSLE, gain on the built-ins", gains(log_error, "built-in"), 1.25, True),
        Target("Logistic on Spark, × the built-in", column(select("spark", None, MILLION), "built-in"), 1.15),
        Target("XGBRegressor.fit, × train", column(among(select("estimator", None), MILLION), "train"), 1.1),
    ]


def of_every_interface(select):
    small = among(select("sweep", SMALL, None, None), "xgboosts_train", "lightgbms_train")
    twins = [name for name, sort in SORTS.items() if sort.is_twin]
    with_twin, without = among(small, *twins), among(small, *SORTS.keys() - twins)
    given = select("base_margin", "100000")
    return [
        Target("2,000 rows, a loss with a twin, gain on that", gains(with_twin, "built-in"), 0.85, True),
        Target("2,000 rows, any other, gain on the nearest built-in", gains(without, "built-in"), 0.75, True),
        Target("300,000 rows, every interface", gains(select("sweep", LARGE, None, None), "built-in"), 0.9, True),
        Target("Metrics on arrays, gain", gains(select("on_arrays", None, None), "scikit-learn"), 0.9, True),
        Target("Beside base_margin, gain on the built-in", gains(given, "built-in"), 5, True),
        Target("Its last rounds, × its tenth", {k: x["fastobj"] for k, x in column(given, "growth").items()}, 1),
        Target("Its margins' distance, in millionths", {k: 1e6 * x for k, x in column(given, "error").items()}, 10),
    ]


def of_resources(select):
    growth, warm = select("growth", None, "100000000"), column(select("warm_allocation", None), "bytes").get(BIG, {})
    per_row = {name: ratio / 10 for name, ratio in column(growth, "a tenth").items()}
    memory = {name: max(case["traced"], case["resident"]) for name, case in growth.items()}
    return [
        Target("100M rows, time per row × that of 10M", per_row, 1.3),
        Target("100M rows, memory × the two buffers", memory, 1.01),
        Target("A warm call on 10M cells, kB", {name: n_bytes / 1000 for name, n_bytes in warm.items()}, 100),
        Target("First call, seconds", column(select("first_call", None, None), "seconds"), 2),
    ]


def main(paths):
    results = Results(paths)
    groups = of_ordered_rows, of_small_jobs, of_many_cores, of_calls, of_several_outputs, of_training, of_resources
    groups += of_scores, of_across_rows, of_every_interface
    targets = [target for find in groups for target in find(results.select) if target.figures]
    print(table(["Measure", "Target", "Reached", "Missed", "What limits it"], [target.row() for target in targets]))
    if not targets:
        sys.exit("No target was measured.")
    if missed := [target for target in targets if target.missed()]:
        sys.exit(f"{len(missed)} of {len(targets)} targets are missed.")


if __name__ == "__main__":
    main(sys.argv[1:] or run())
