"""Run the benchmarks that `docs/performance.md` shows, then write it, its chart and the README's headline.

Given the JSON files of finished runs, it only writes.
"""

import re
import sys
from importlib.metadata import version

from matplotlib.figure import Figure

from .cores import serial_share
from .results import BIG, MILLION, ROOT, Results, column, gains, median, run, span, table
from .sweep import tables as sweep

CASES = (
    r"test_(job|own_threads|first_call|second_process|sweep|on_arrays|one_rows_interval|ordinal|best_threshold)",
    r"test_(serial_share\[4|forecast_metric\[1)000000\b",
    r"test_(beside_xgboost|ordered_metric|shapes)\[1000000-",
    r"test_training\[(20000|1000000)-.*-evaluated",
    r"test_(base_margin\[1|threads\[2)00000\b",
    r"test_(distribution|custom_twin|custom_softmax)\[\w+-10000000\]|test_normal\[1000000-",
    r"test_(loss|metric|custom_loss|jit)\[\w+-10000000(-all|-all-unweighted)?\]",
    r"test_loss\[\w+-10000-all-unweighted\]",
)
ORDERED_JOBS = {
    "ranking1000": "LambdaRank and NDCG, queries of 1,000",
    "ranking100": "LambdaRank and NDCG, queries of 100",
    "ranking20": "LambdaRank and NDCG, queries of 20",
    "Cox": "Cox and its likelihood",
    "AUC": "Logistic and AUC",
    "AFT": "AFT and its likelihood",
}
ELEMENTWISE_JOBS = {
    "SquaredLogError": "SquaredLogError and RMSLE",
    "Softmax": "Softmax and MultiLogLoss",
    "Logistic": "Logistic and LogLoss",
    "Tweedie": "Tweedie and RMSE",
    "SquaredError": "SquaredError and RMSE",
    "Focal": "Focal and LogLoss",
}
CLASS_OF_LOG_NAME = {
    "auc_roc": "AUC",
    "auc_pr": "AveragePrecision",
    "ndcg_score": "NDCG",
    "map_score": "MAP",
    "Spearman@qid": 'Spearman(by="qid")',
}


def gain(case, name):
    if name not in case:
        return "–"
    return f"{1 / case[name]:.{2 if case[name] > 0.1 else 0}f}"


def gain_of_drop_in(case):
    return f"{case['drop-in'] / case['built-in']:.2f}" if "built-in" in case else "–"


def ordered_jobs(results):
    rows = []
    for name, title in ORDERED_JOBS.items():
        case, wide, small = (
            results.cases["job", *size, name] for size in ((MILLION, "20"), (MILLION, "136"), ("20000", "20"))
        )
        settings = [gain(one, "built-in") for one in (case, wide, small)]
        peer = [gain(one, "LightGBM") for one in (case, wide)]
        rows.append([title, f"{case['ms'] / case['n_rounds']:.0f}", *settings, gain_of_drop_in(case), *peer])
    header = ["Job", "ms a round", "Gain", "136 features", "20k rows", "In `xgb.train`"]
    return table([*header, "On LightGBM", "On LightGBM, 136 features"], rows)


def elementwise_jobs(results):
    rows = []
    for name, title in ELEMENTWISE_JOBS.items():
        case, small = (results.cases["training", n_rows, name, "evaluated"] for n_rows in (MILLION, "20000"))
        settings = [gain(case, "built-in"), gain(small, "built-in"), gain_of_drop_in(case)]
        rows.append([title, *settings, gain(case, "NumPy")])
    return table(["Job", "Gain", "20k rows", "In `xgb.train`", "On NumPy callbacks"], rows)


def of_threads(results):
    in_training = results.select("threads", "200000", None)
    shares = {name: serial_share(busy) for name, busy in results.cases["serial_share", "4000000"]["busy"].items()}
    return {
        "pool": span({name: case["serial"] / case["pool"] for name, case in in_training.items()}, 2),
        "team": span(column(in_training, "serial"), 2),
        "own_threads": span(column(results.select("own_threads", MILLION, None), "team"), 2),
        "n_calls": len(shares),
        "serial_share": f"{median(shares):.0%}",
        "serial_calls": ", ".join(
            f"{name.removeprefix('metrics.')} ({share:.0%})" for name, share in shares.items() if share > 0.25
        ) or "none",
    }  # fmt: skip


def of_scores(results):
    return {
        "grades": span(gains(results.select("ordinal", MILLION, None), "built-in")),
        "small_grades": span(gains(results.select("ordinal", "2000", None), "built-in")),
        "thresholds": span(gains(results.select("best_threshold", MILLION, None), "scikit-learn"), 0),
        "small_thresholds": span(gains(results.select("best_threshold", "2000", None), "scikit-learn")),
    }


def of_forecasts(results):
    times = column(results.select("forecast_metric", MILLION, None, None, None), "likelihood")
    in_scipy = {name: times.pop(name) for name in list(times) if name.startswith("Beta")}
    return {"compiled_forecasts": span(times), "scipys_forecasts": span(in_scipy, 0)}


def of_shapes(results):
    cases = results.select("shapes", MILLION, None)
    return {
        "bytes_per_row": f"{max(max(case['bytes_per_row']) for case in cases.values()):.0f}",
        "on_more_rows": span({name: case["per_row"]["ten times the rows"] for name, case in cases.items()}),
    }


def of_starting(results):
    first_calls = column(results.select("first_call", None, None), "seconds")
    ordered = {name: first_calls.pop(name) for name in list(first_calls) if re.match("metrics|Lambda|Cox|AFT", name)}
    scripts = results.select("second_process", None)
    return {
        "first_calls": span(first_calls),
        "first_ordered_calls": span(ordered),
        "later_runs": span(column(scripts, "seconds")),
        "over_numpy": span(column(scripts, "NumPy")),
    }


def ordered_metrics(results):
    rows = []
    for name, case in results.select("ordered_metric", MILLION, None).items():
        on_arrays = gain({"peer": case["peer"] / case["arrays"]}, "peer")
        title = f"`{CLASS_OF_LOG_NAME.get(name, name)}`"
        rows.append([title, f"{case['ms']:.0f}", gain(case, "peer"), on_arrays, case["source"]])
    return table(["Metric", "ms", "Gain", "On arrays", "Peer"], rows)


def elementwise_calls(results):
    def summary(figures):
        if len(figures) <= 1:
            return "".join(f"{value:.1f} for `{name}`" for name, value in figures.items()) or "–"
        return f"{median(figures):.1f} ({span(figures)})"

    kinds = {
        "The catalogue's losses": results.select("loss", None, BIG, "all", "unweighted"),
        "Its distributions": results.select("distribution", None, BIG),
        "Its metrics": results.select("metric", None, BIG, "all"),
        "`custom_loss`": results.select("custom_loss", None, BIG),
        "`jit`": results.select("jit", None, BIG),
    }
    rows = [
        [kind, *map(summary, (column(cases, "ms"), column(cases, "limit"), gains(cases, "NumPy")))]
        for kind, cases in kinds.items()
    ]
    return table(["Each row alone", "ms", "Time over the limit's", "Gain on NumPy"], rows)


def job_gains(results, n_rows=MILLION, n_features="20"):
    return gains(results.select("job", n_rows, n_features, None), "built-in")


def base_margin(results):
    return results.cases["base_margin", "100000"]


def chart(results, path):
    narrow, wide = job_gains(results), job_gains(results, n_features="136")
    elementwise = gains(results.select("training", MILLION, None, "evaluated"), "built-in")
    figures = {ORDERED_JOBS[name]: (narrow[name], wide[name]) for name in narrow}
    figures |= {ELEMENTWISE_JOBS[name]: (value,) for name, value in elementwise.items()}
    figures["Poisson beside base_margin, 100k rows"] = (1 / base_margin(results)["built-in"],)
    figures["Ordinal, 8 grades, beside a softmax"] = (1 / results.cases["ordinal", MILLION, "loss"]["built-in"],)
    titles = sorted(figures, key=figures.get)
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for index, (label, colour) in enumerate([("20 features", "#1f6fb2"), ("136 features", "#9cc3e4")]):
        shown = [(place, figures[title]) for place, title in enumerate(titles) if index < len(figures[title])]
        places = [place + (0.2 - 0.4 * index) * (len(values) > 1) for place, values in shown]
        bars = axes.barh(places, [values[index] for _, values in shown], 0.4, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="0.3", linewidth=0.8, zorder=0)
    axes.set(yticks=range(len(titles)), yticklabels=titles)
    axes.set_xlabel("Whole training, on 1M rows unless noted:\ntimes as fast as XGBoost's built-ins")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def headline(results):
    ranking = {name: value for name, value in job_gains(results).items() if name.startswith("ranking")}
    elementwise = gains(results.select("training", MILLION, None, "evaluated"), "built-in")
    del elementwise["SquaredLogError"]
    return (
        f"On 1M rows and {results.machine['cpu']['count']} cores, ranking trains {span(ranking)}x as fast as with "
        f"XGBoost's own C++, and cheap losses at {span(elementwise, 2)}x.\n"
        "Over [every sort of loss and interface](docs/performance.md#every-interface), "
        f"the slowest job runs at {sweep.worst(results, sweep.LARGE):.2f}x on 300k rows, and at "
        f"{sweep.worst(results, sweep.SMALL):.2f}x on 2,000."
    )


def page(results):
    cpu, packages = results.machine["cpu"], ["xgboost", "lightgbm", "numba", "numpy", "scikit-learn"]
    vectors = "AVX-512" if "avx512f" in cpu["flags"] else "no AVX-512"
    versions = [f"Python {results.machine['python_version']}", *(f"{name} {version(name)}" for name in packages)]
    with_auc, small_cox = results.cases["job", MILLION, "20", "AUC"], results.cases["job", "20000", "20", "Cox"]
    template = (ROOT / "benches" / "report.md").read_text(encoding="utf-8")
    return template.format(
        machine=f"{cpu['brand_raw']}, {cpu['count']} cores, {vectors}",
        versions=", ".join(versions),
        n_rounds=with_auc["n_rounds"],
        ordered_jobs=ordered_jobs(results),
        metric_alone=f"{with_auc['metric alone'] / with_auc['built-in']:.2f}",
        cox_with_no_cap=f"{small_cox['no cap'] / small_cox['built-in']:.2f}",
        elementwise_jobs=elementwise_jobs(results),
        base_margin=gain(base_margin(results), "built-in"),
        offset=f"{base_margin(results)['offset']:.1f}",
        large_sweep=sweep.of_jobs(results, sweep.LARGE),
        small_sweep=sweep.of_jobs(results, sweep.SMALL),
        on_arrays=sweep.of_metrics(results),
        interval=span(column(results.select("one_rows_interval", None), "predict")),
        auc=span(gains(results.select("beside_xgboost", MILLION, None, "AUC", None), "built-in")),
        average_precision=span(gains(results.select("beside_xgboost", MILLION, None, "AP", None), "built-in")),
        ordered_metrics=ordered_metrics(results),
        elementwise_calls=elementwise_calls(results),
        small_calls=f"{median(column(results.select('loss', None, '10000', 'all', 'unweighted'), 'NumPy')):.1f}",
        twins=span(column(results.select("custom_twin", None, BIG), "kernel")),
        softmax_twins=span(column(results.select("custom_softmax", None, BIG), "kernel")),
        normal=gain(results.cases["normal", MILLION, "alone"], "built-in"),
        normal_stopping=gain(results.cases["normal", MILLION, "stopping"], "built-in"),
        **of_scores(results),
        **of_threads(results),
        **of_forecasts(results),
        **of_shapes(results),
        **of_starting(results),
    )


def write(results):
    (ROOT / "docs" / "performance.md").write_text(page(results), encoding="utf-8")
    chart(results, ROOT / "docs" / "plots" / "performance.png")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    readme = re.sub(r"(?s)(<!-- headline.*?\n).*?(<!-- end)", lambda m: f"{m[1]}{headline(results)}\n{m[2]}", readme)
    (ROOT / "README.md").write_text(readme, encoding="utf-8")


if __name__ == "__main__":
    write(Results(sys.argv[1:] or run("|".join(CASES))))
