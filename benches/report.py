"""Run every benchmark, then write `docs/performance.md`, its chart and the README's headline.

Given the JSON files of finished runs, it only writes.
"""

import json
import re
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
PEERS = ("NumPy", "prange", "scikit-learn", "jaxboost")
BIG, SIZES = "10000000", ("10000", "1000000", "10000000")
TRAINING_SIZES = ("20000", "200000", "flights", "1000000", "5000000")


class Results:
    def __init__(self, paths):
        runs = [json.loads(Path(path).read_text()) for path in paths]
        self.machine = runs[0]["machine_info"]
        self.cases = {
            tuple(re.split(r"[\[\]-]", case["name"].removeprefix("test_"))[:-1]): {
                "ms": 1000 * case["stats"]["median"],
                **case["extra_info"].pop("ratios", {}),
                **case["extra_info"],
            }
            for run in runs
            for case in run["benchmarks"]
        }

    def select(self, *pattern):
        """The cases that match, by whatever stands where the pattern has None."""
        return {
            ", ".join(part for part, wanted in zip(key, pattern, strict=True) if wanted is None): case
            for key, case in self.cases.items()
            if len(key) == len(pattern)
            and all(wanted in (None, part) for part, wanted in zip(key, pattern, strict=True))
        }


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def size(text):
    return re.sub("000$", "k", re.sub("000000$", "M", text))


def ratio(case, name):
    return f"{case[name]:.2f}" if name in case else "–"


def gain(case, name):
    return f"{1 / case[name]:.{2 if case[name] > 1 else 1}f}" if name in case else "–"


def median(cases, name):
    return statistics.median(case[name] for case in cases if name in case)


def span(values, digits=2):
    return " to ".join(dict.fromkeys(f"{end:.{digits}f}" for end in (min(values), max(values))))


def against_peers(cases):
    rows = [
        [name, f"{c['ms']:.1f}", ratio(c, "limit"), *(gain(c, peer) for peer in PEERS)] for name, c in cases.items()
    ]
    return table(["Loss", "ms", "× limit", *PEERS], rows)


def by_setting(results):
    rows = []
    for cells, threads, weights in (
        (c, t, w) for c in SIZES for t in ("one", "all") for w in ("unweighted", "weighted")
    ):
        cases = results.select("loss", None, cells, threads, weights).values()
        medians = {peer: median(cases, peer) for peer in PEERS if any(peer in case for case in cases)}
        gains = (gain(medians, peer) for peer in PEERS)
        rows.append(
            [size(cells), threads, weights, f"{median(cases, 'ms'):.2f}", f"{median(cases, 'limit'):.2f}", *gains]
        )
    return table(["Cells", "Threads", "Rows", "ms", "× limit", *PEERS], rows)


def metrics(results):
    rows = [
        [name, *(f"{results.cases['metric', name, cells, 'all']['ms']:.2f}" for cells in SIZES), ratio(case, "limit")]
        + [ratio(results.cases["metric", name, BIG, "one"], "limit"), gain(case, "NumPy")]
        for name, case in results.select("metric", None, BIG, "all").items()
    ]
    return table(["Metric", *(f"ms, {size(cells)}" for cells in SIZES), "× limit, 10M", "One thread", "NumPy"], rows)


def training(results, evaluation):
    rows = [
        [
            size(rows),
            name,
            f"{case['ms'] / case['n_rounds']:.1f}",
            *(ratio(case, x) for x in ("replay", "built-in", "NumPy")),
        ]
        + [f"{case['replay'] / case['drop-in']:.2f}", *(f"{case['shares'][x]:.0%}" for x in ("drop-in", "NumPy"))]
        for rows in TRAINING_SIZES
        for name, case in results.select("training", rows, None, evaluation).items()
    ]
    header = [
        "Rows",
        "Loss",
        "ms a round",
        "× replay",
        "× built-in",
        "× NumPy",
        "Drop-in × replay",
        "Share",
        "NumPy's share",
    ]
    return table(header, rows)


def inside_training(results):
    rows = [
        [name, f"{case['call_ms']:.2f}", f"{case['speedup']:.2f}", f"{case['limit']:.2f}"]
        for name, case in results.select("call_inside", None, "1000000").items()
    ]
    return table(["Loss", "ms", "Gain on one thread", "× limit"], rows)


def with_threads(results):
    rows = [
        [size(rows), name, ratio(case, "serial"), f"{case['serial'] / case['pool']:.2f}"]
        for rows in TRAINING_SIZES
        for name, case in results.select("threads", rows, None).items()
    ]
    return table(["Rows", "Loss", "XGBoost's team", "Numba's pool"], rows)


def projection(results):
    cores, rows = results.machine["cpu"]["count"], []
    for name, case in results.select("training", "5000000", None, "evaluated").items():
        shares = (case["shares"][x] for x in ("drop-in", "NumPy"))
        rows.append([name, *(f"{s / (s + (1 - s) * cores / n):.0%}" for s in shares for n in (cores, 16, 64))])
    return table(["Loss", *(f"{who}, {n} cores" for who in ("fastobj", "NumPy") for n in (cores, 16, 64))], rows)


def with_exposure(results):
    case = results.cases["offset", "200000"]
    rows = [[name, f"{1 / case.get(name, 1):.2f}", f"{growth:.2f}"] for name, growth in case["growth"].items()]
    return table(["Exposure", "Time over that with an offset", "Growth"], rows)


def targets(results, losses):
    def line(target, figures, bound, at_most=True):
        missed = {name: value for name, value in figures.items() if (value > bound if at_most else value < bound)}
        names = "; ".join(f"{name} ({value:.2f})" if name else "yes" for name, value in missed.items())
        return [target, f"{'≤' if at_most else '≥'} {bound:g}", span(figures.values()), names or "no"]

    def column(cases, name, invert=False):
        return {key: 1 / case[name] if invert else case[name] for key, case in cases.items() if name in case}

    trainings = {
        f"{name} on {size(rows)}, {evaluation}": case
        for rows in TRAINING_SIZES
        for evaluation in ("alone", "evaluated")
        for name, case in results.select("training", rows, None, evaluation).items()
    }
    small = {key: case for key, case in trainings.items() if " 20k" in key}
    far = {name: case for name, case in losses.items() if case["limit"] > 1.15 and case.keys() & PEERS}
    log_error = {size(n): results.cases["training", n, "SquaredLogError", "evaluated"] for n in ("1000000", "5000000")}
    growth, jit = results.select("growth", None, "100000000"), results.select("jit", None, "1000")
    weighted, few = (
        results.select("loss", None, *setting).values()
        for setting in ((BIG, "all", "weighted"), ("10000", "all", "unweighted"))
    )
    inside = results.select("call_inside", None, "1000000").values()
    rows = [
        line("Median loss, × limit", {"": median(losses.values(), "limit")}, 1.25),
        line("Median loss with weights, × limit", {"": median(weighted, "limit")}, 1.25),
        line("`Softmax`, × limit", {"": losses["Softmax"]["limit"]}, 2.2),
        line("Median loss on 10k rows, × NumPy", {"": median(few, "NumPy")}, 1),
        line(
            "Median loss on 1M rows inside training, gain on one thread",
            {"": median(inside, "speedup")},
            1.5,
            at_most=False,
        ),
        line("Or the same call, × limit", {"": median(inside, "limit")}, 1.25),
        line("Training with threads, × serial kernels", column(results.select("threads", None, None), "serial"), 1.03),
        line("Every loss, × limit", column(losses, "limit"), 2.5),
        line("Median metric, × limit", {"": median(results.select("metric", None, BIG, "all").values(), "limit")}, 1.5),
        line(
            "Gain on the fastest peer, for losses above 1.15 × limit",
            {name: 1 / max(case.get(peer, 0) for peer in PEERS) for name, case in far.items()},
            3,
            at_most=False,
        ),
        line("Softmax, gain on NumPy", {"": 1 / losses["Softmax"]["NumPy"]}, 8, at_most=False),
        line("`custom_loss`, × the catalogue's kernel", column(results.select("custom_loss", None, BIG), "kernel"), 2),
        line("`jit`, × limit", column(results.select("jit", None, BIG), "limit"), 1.5),
        line("`jit` on 1,000 rows, added ms", {name: c["ms"] * (1 - 1 / c["NumPy"]) for name, c in jit.items()}, 0.3),
        line("Training on 20k rows, × replay", column(small, "replay"), 1.1),
        line(
            "Training on more, × replay", column({k: c for k, c in trainings.items() if k not in small}, "replay"), 1.05
        ),
        line("Training, × NumPy", column(trainings, "NumPy"), 1),
        line(
            "Squared log error and RMSLE, gain on the built-ins",
            column(log_error, "built-in", True),
            1.25,
            at_most=False,
        ),
        line("`XGBRegressor.fit` on 1M rows, × `train`", {"": results.cases["estimator", "1000000"]["train"]}, 1.1),
        line(
            "100M rows, time per row × that of 10M", {name: case["a tenth"] / 10 for name, case in growth.items()}, 1.3
        ),
        line(
            "100M rows, memory × the two buffers", {n: max(c["traced"], c["resident"]) for n, c in growth.items()}, 1.01
        ),
        line(
            "A warm call on 10M cells, kB",
            {n: b / 1000 for n, b in results.cases["warm_allocation", BIG]["bytes"].items()},
            100,
        ),
        line("First call, seconds", column(results.select("first_call", None, None), "seconds"), 2),
    ]
    return table(["Measure", "Target", "Reached", "Missed"], rows)


def chart(losses, path):
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes, names = figure.subplots(), list(losses)[::-1]
    for name, marker in zip(("limit", "fastobj", *PEERS), "|osD^v", strict=True):
        points = [
            (losses[x]["ms"] / losses[x].get(name, 1), i)
            for i, x in enumerate(names)
            if name in {*losses[x], "fastobj"}
        ]
        style = {"s": 160, "zorder": 3} if name == "limit" else {"zorder": 2 if name == "fastobj" else 1}
        axes.scatter([x for x, _ in points], [y for _, y in points], marker=marker, label=name, **style)
    axes.set(xscale="log", xlabel="ms for one call on 10M cells", yticks=range(len(names)), yticklabels=names)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def headline(results, losses):
    gains = [1 / case["NumPy"] for case in losses.values() if "NumPy" in case]
    large = [c for rows in ("1000000", "5000000") for c in results.select("training", rows, None, None).values()]
    log_error = [
        1 / results.cases["training", n, "SquaredLogError", "evaluated"]["built-in"] for n in ("1000000", "5000000")
    ]
    return (
        f"- **One call** on 10M rows is {1 / median(losses.values(), 'NumPy'):.0f}x faster than a NumPy callback "
        f"for the median loss ({span(gains, 0)}x over all), and takes\n"
        f"  {median(losses.values(), 'limit'):.2f}x the time of a loop that only moves the same memory.\n"
        f"- **Whole training** gains far less, because trees are most of a round. On {results.machine['cpu']['count']} "
        f"cores and 1M rows or more, it takes a median\n  {median(large, 'NumPy'):.2f}x the time it does with NumPy "
        f"callbacks, and {median(large, 'replay'):.2f}x the time with an objective that costs nothing.\n"
        f"- **Against XGBoost's built-ins** it takes {span([c['built-in'] for c in large if 'built-in' in c])}x their "
        f"time. Squared log error with its metric is {span(log_error)}x\n  faster; cheap losses are slower, because "
        "XGBoost copies custom gradients."
    )


def write(results):
    losses, cpu = results.select("loss", None, BIG, "all", "unweighted"), results.machine["cpu"]
    packages = ["xgboost", "numba", "numpy", "scikit-learn"] + ["jaxboost"] * ("jaxboost" in losses["Logistic"])
    vectors = "AVX-512" if "avx512f" in cpu["flags"] else "no AVX-512"
    traced = [
        [f"`{kind}`, {name}", f"{case['ms']:.1f}", ratio(case, "limit"), ratio(case, "kernel"), gain(case, "NumPy")]
        for kind in ("jit", "custom_loss")
        for name, case in results.select(kind, None, BIG).items()
    ]
    first_calls = [[size(name), f"{c['seconds']:.2f}"] for name, c in results.select("first_call", None, None).items()]
    page = (
        (ROOT / "benches" / "report.md")
        .read_text(encoding="utf-8")
        .format(
            machine=f"{cpu['brand_raw']}, {cpu['count']} cores, {vectors}",
            versions=", ".join(
                [f"Python {results.machine['python_version']}", *(f"{x} {version(x)}" for x in packages)]
            ),
            targets=targets(results, losses),
            losses=against_peers(
                losses | {f"Softmax, {k} classes": c for k, c in results.select("softmax", None, BIG).items()}
            ),
            settings=by_setting(results),
            metrics=metrics(results),
            traced=table(["Call", "ms", "× limit", "× the catalogue's kernel", "NumPy"], traced),
            evaluated=training(results, "evaluated"),
            alone=training(results, "alone"),
            inside=inside_training(results),
            threads=with_threads(results),
            offset=with_exposure(results),
            projection=projection(results),
            first_calls=table(["Loss, rows", "Seconds"], first_calls),
        )
    )
    (ROOT / "docs" / "performance.md").write_text(page, encoding="utf-8")
    chart(losses, ROOT / "docs" / "plots" / "performance.png")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    readme = re.sub(
        r"(?s)(<!-- headline.*?\n).*?(<!-- end)", lambda m: f"{m[1]}{headline(results, losses)}\n{m[2]}", readme
    )
    (ROOT / "README.md").write_text(readme, encoding="utf-8")


def run():
    """Each file in a process of its own, so that one's thread pools and memory do not touch the next."""
    (ROOT / ".benchmarks").mkdir(exist_ok=True)
    for file in sorted(ROOT.glob("benches/test_*.py")):
        path = ROOT / ".benchmarks" / f"{file.stem}.json"
        command = [sys.executable, "-m", "pytest", file, "-q", "--benchmark-quiet", f"--benchmark-json={path}"]
        subprocess.run(command, cwd=ROOT, check=True)
        yield path


if __name__ == "__main__":
    write(Results(sys.argv[1:] or run()))
