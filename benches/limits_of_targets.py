"""What limits the targets that a machine with two cores has missed."""

_COPIES = "XGBoost copies custom gradients in every round, and LightGBM treats only its own Hessians as constant"
_CAP = "Trees are nearly all that is left, and the cap on a leaf slows their search for splits"
_PYTHON = "Python between the passes, of which a scale, a shift and a formula across rows add some; the start's search"
_EXPONENTIALS = "Arithmetic, and not memory: an exponential for each cell, and the classes' transposition"
_IN_FLOAT64 = "A formula across rows runs in float64, and keeps the last round's margins and gradients"
_IN_THE_CACHE = "Memory, which a second core hardly widens. A loss's sample and its Python are serial"

# By the start of a target's measure.
_LIMITS = {
    "The job Cox": _CAP,
    "Cox on 20k rows": _CAP,
    "A metric that sorts": "With AVX-512, NumPy's own sort of many short queries is vectorised too",
    "Unusual shapes": "A query has a fixed cost of a few ns, which one row does not share with others",
    "Own threads": "With OpenMP only hidden, its idle threads spin on the other cores for as long as a kernel runs",
    "A second process": "Python's import of fastobj and of llvmlite, and their teardown at the exit",
    "Every loss, × limit": _EXPONENTIALS,
    "Softmax, × limit": _EXPONENTIALS,
    "A loss above 1.15": "A plain prange is bound by memory too, and neither checks rows nor measures a scale",
    "A loss on 10k rows": "Each call reads the matrix anew and checks its rows, in about 20 µs of Python",
    "A loss on 1M rows inside training": _IN_THE_CACHE,
    "Or the same call": _IN_THE_CACHE,
    "custom_loss, ×": "Derived formulas keep terms that cancel by hand, and a sample is judged on each call",
    "custom_loss of several outputs": "A formula with gammaln runs in float64, where its twin's terms cancel by hand",
    "jit, × limit": "It must equal NumPy, so it rounds each step and takes each logarithm that the callback does",
    "Training on more": "The kernels' own passes over memory. With three repeats, so much is also within the noise",
    "Squared log error and RMSLE": _COPIES,
    "First call": "Numba's import, and compiling the several kernels that sort. Later processes load them",
    "A bag's mean": _IN_FLOAT64,
    "A custom loss of groups": _IN_FLOAT64,
    "2,000 rows": _PYTHON,
    "300,000 rows": f"{_COPIES}. A scale, a search for the start and passes across rows come on top",
}


def limit_of(measure):
    return next((limit for start, limit in _LIMITS.items() if measure.startswith(start)), "Not known")
