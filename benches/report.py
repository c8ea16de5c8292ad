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
    r"test_(job|own_threads|first_call|second_process|sweep|on_arrays|one_rows_interval)",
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
SCRIPTS = {
    "elementwise": "Logistic and LogLoss",
    "sorting": "Logistic and AUC",
    "quantile": "A 0.9 quantile",
    "distribution": "`Normal`",
    "custom": "A custom loss and MAE",
    "sigmoid": "A custom log loss",
    "sum": "A sum",
    "across": "A loss across rows",
}
CLASS_OF_LOG_NAME = {
    "auc_roc": "AUC",
    "auc_pr": "AveragePrecision",
    "ndcg_score": "NDCG",
    "map_score": "MAP",
    "Spearman@qid": 'Spearman(by="qid")',
}
SHAPES = {
    "ten times the rows": "10M rows",
    "queries of a tenth": "Queries of 100,000",
    "queries of 1 row": "Queries of 1",
    "margins of ±100": "Margins of ±100",
}
# By the names of `tests/helpers/calls.py`. A call counts for the first that matches it.
KINDS_OF_CALLS = {
    "Calls that keep nothing: on arrays, `predict` and `intercept`": r"on arrays|frozen|\.predict|\.intercept",
    "`Cox`": r"Cox",
    "`Concordance`": r"Concordance",
    "`LambdaRank`, `NDCG`, `MAP` and `MRR`": r"LambdaRank|NDCG|MAP$|MRR",
    "`AUC` and the other metrics of a curve": r"AUC|AveragePrecision|KS|Gini|Capture",
    "Correlations, and the losses of whole groups": r"Pearson|Spearman|Group",
    "`AFT`": r"AFT",
    "A loss with an offset": r"offset",
    "`CRPS` and `Coverage`": r"CRPS|Coverage",
    "Distributions": r"distributions",
    "`custom_loss`, `custom_metric` and `jit`": r"custom|jit",
    "To and from LightGBM's order": r"LightGBM",
    "Other metrics": r"metric",
    "Other losses": r"",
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


def own_threads(results):
    rows = []
    for name, case in results.select("own_threads", MILLION, None).items():
        small = results.cases["own_threads", "20000", name]
        rows.append(
            [ORDERED_JOBS[name], *(f"{one[other]:.2f}" for one in (case, small) for other in ("team", "serial"))]
        )
    return table(
        ["Job", "1M rows, over XGBoost's threads", "Over one thread", "20k rows, over XGBoost's", "Over one"], rows
    )


def elementwise_jobs(results):
    rows = []
    for name, title in ELEMENTWISE_JOBS.items():
        case, small = (results.cases["training", n_rows, name, "evaluated"] for n_rows in (MILLION, "20000"))
        shares = [f"{case['shares'][who]:.0%}" for who in ("wrapped", "NumPy")]
        settings = [gain(case, "built-in"), gain(small, "built-in"), gain_of_drop_in(case)]
        rows.append([title, *settings, gain(case, "NumPy"), *shares])
    header = ["Job", "Gain", "20k rows", "In `xgb.train`", "On NumPy callbacks"]
    return table([*header, "fastobj's part", "NumPy's part"], rows)


def serial_shares(results):
    kinds = {kind: {} for kind in KINDS_OF_CALLS}
    for name, busy in results.cases["serial_share", "4000000"]["busy"].items():
        kind = next(kind for kind, pattern in KINDS_OF_CALLS.items() if re.search(pattern, name))
        kinds[kind][name] = 100 * serial_share(busy)
    rows = [
        [kind, len(shares), f"{median(shares):.0f}%", f"{max(shares.values()):.0f}%", max(shares, key=shares.get)]
        for kind, shares in sorted(kinds.items(), key=lambda item: median(item[1]))
    ]
    return table(["Kind", "Calls", "Median share", "Highest", "Which is that of"], rows)


def forecast_metrics(results):
    columns = [(metric, given) for given in ("margins", "frozen") for metric in ("CRPS", "Coverage")]
    rows = [
        [f"`{name}`"]
        + [f"{results.cases['forecast_metric', MILLION, name, *key]['likelihood']:.1f}" for key in columns]
        for name in results.select("forecast_metric", MILLION, None, "CRPS", "margins")
    ]
    return table(["Family", "`CRPS`", "`Coverage`", "`CRPS`, frozen", "`Coverage`, frozen"], rows)


def second_process(results):
    rows = [
        [SCRIPTS[name], *(f"{case[key]:.2f}" for key in ("first_seconds", "seconds", "numpy_seconds", "NumPy"))]
        for name, case in results.select("second_process", None).items()
    ]
    return table(["Script", "First run, s", "Later runs, s", "With NumPy, s", "Later runs over NumPy's"], rows)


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


def shapes(results):
    rows = [
        [f"`{name}`", f"{case['ms']:.0f}"]
        + [f"{case['per_row'][shape]:.1f}" if shape in case["per_row"] else "–" for shape in SHAPES]
        + [f"{max(case['bytes_per_row']):.0f}"]
        for name, case in results.select("shapes", MILLION, None).items()
    ]
    return table(["Loss or metric", "ns a row", *SHAPES.values(), "Bytes a row"], rows)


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
    narrow, wide = job_gains(results), job_gains(results, n_features="136")
    ranking = {name: value for name, value in narrow.items() if name.startswith("ranking")}
    elementwise = gains(results.select("training", MILLION, None, "evaluated"), "built-in")
    log_error = elementwise.pop("SquaredLogError")
    second = column(results.select("second_process", None), "NumPy")
    return (
        f"On 1M rows, 20 features and {results.machine['cpu']['count']} cores, whole training is "
        f"**{span(ranking)}x faster than XGBoost's own for ranking**, {narrow['Cox']:.1f}x for Cox,\n"
        f"{narrow['AUC']:.1f}x for logistic loss with AUC and {narrow['AFT']:.1f}x for AFT. With 136 features those "
        f"gains are {span(wide)}x, and on 20k rows {span(job_gains(results, '20000'))}x.\n"
        f"Beside `base_margin`, 200 rounds of Poisson on 100k rows are **{1 / base_margin(results)['built-in']:.1f}x "
        "faster** than XGBoost 3.5's own.\n"
        f"Squared log error gains {log_error:.1f}x; cheaper losses run at "
        f"{span(elementwise, 2)}x the built-ins' speed.\n"
        "Over [every sort of loss and interface](docs/performance.md#every-interface), "
        f"the slowest job runs at {sweep.worst(results, sweep.LARGE):.2f}x on 300k rows, and at "
        f"{sweep.worst(results, sweep.SMALL):.2f}x on 2,000.\n"
        f"Compiled code is kept, so from its second run a short script takes {span(second)}x the CPU time that it "
        "takes with NumPy callbacks."
    )


def page(results):
    cpu, packages = results.machine["cpu"], ["xgboost", "lightgbm", "numba", "numpy", "scikit-learn"]
    vectors = "AVX-512" if "avx512f" in cpu["flags"] else "no AVX-512"
    versions = [f"Python {results.machine['python_version']}", *(f"{name} {version(name)}" for name in packages)]
    with_auc, threads = results.cases["job", MILLION, "20", "AUC"], results.select("threads", "200000", None)
    small_cox = results.cases["job", "20000", "20", "Cox"]
    first_calls = column(results.select("first_call", None, None), "seconds")
    ordered = {name for name in first_calls if re.match("metrics|LambdaRank|Cox|AFT", name)}
    template = (ROOT / "benches" / "report.md").read_text(encoding="utf-8")
    return template.format(
        machine=f"{cpu['brand_raw']}, {cpu['count']} cores, {vectors}",
        versions=", ".join(versions),
        n_rounds=with_auc["n_rounds"],
        ordered_jobs=ordered_jobs(results),
        drop_in=span(gains(results.select("job", MILLION, "20", None), "drop-in"), 2),
        small_drop_in=span(gains(results.select("job", "20000", "20", None), "drop-in"), 2),
        metric_alone=f"{with_auc['metric alone'] / with_auc['built-in']:.2f}",
        cox_with_no_cap=f"{small_cox['no cap'] / small_cox['built-in']:.2f}",
        elementwise_jobs=elementwise_jobs(results),
        serial_shares=serial_shares(results),
        forecast_metrics=forecast_metrics(results),
        second_process=second_process(results),
        base_margin=gain(base_margin(results), "built-in"),
        growth=f"{base_margin(results)['growth']['fastobj']:.2f}",
        built_ins_growth=f"{base_margin(results)['growth']['built-in']:.0f}",
        error=f"{1e6 * base_margin(results)['error']:.0f}",
        offset=f"{base_margin(results)['offset']:.1f}",
        large_sweep=sweep.of_jobs(results, sweep.LARGE),
        small_sweep=sweep.of_jobs(results, sweep.SMALL),
        on_arrays=sweep.of_metrics(results),
        interval=span(column(results.select("one_rows_interval", None), "predict")),
        pool=span({name: case["serial"] / case["pool"] for name, case in threads.items()}, 2),
        team=span(column(threads, "serial"), 2),
        own_threads=own_threads(results),
        auc=span(gains(results.select("beside_xgboost", MILLION, None, "AUC", None), "built-in")),
        average_precision=span(gains(results.select("beside_xgboost", MILLION, None, "AP", None), "built-in")),
        ordered_metrics=ordered_metrics(results),
        elementwise_calls=elementwise_calls(results),
        small_calls=f"{median(column(results.select('loss', None, '10000', 'all', 'unweighted'), 'NumPy')):.1f}",
        twins=span(column(results.select("custom_twin", None, BIG), "kernel")),
        softmax_twins=span(column(results.select("custom_softmax", None, BIG), "kernel")),
        normal=gain(results.cases["normal", MILLION, "alone"], "built-in"),
        normal_stopping=gain(results.cases["normal", MILLION, "stopping"], "built-in"),
        shapes=shapes(results),
        first_calls=span({name: first_calls[name] for name in first_calls.keys() - ordered}),
        first_ordered_calls=span({name: first_calls[name] for name in ordered}),
    )


def write(results):
    (ROOT / "docs" / "performance.md").write_text(page(results), encoding="utf-8")
    chart(results, ROOT / "docs" / "plots" / "performance.png")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    readme = re.sub(r"(?s)(<!-- headline.*?\n).*?(<!-- end)", lambda m: f"{m[1]}{headline(results)}\n{m[2]}", readme)
    (ROOT / "README.md").write_text(readme, encoding="utf-8")


if __name__ == "__main__":
    write(Results(sys.argv[1:] or run("|".join(CASES))))
