"""The package as users get it: installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .problems import run_python

pytestmark = pytest.mark.any_xgboost

ROOT = Path(__file__).parent.parent
TRAIN = """
    import sys
    from pathlib import Path
    import numpy as np, xgboost as xgb, fastobj, fastobj_kernels
    for package in (fastobj, fastobj_kernels):
        folder = Path(package.__file__).parent
        assert folder.parent == Path(sys.argv[1]) and (folder / "py.typed").exists()
    x = np.linspace(0, 1, 200)
    dtrain, loss = xgb.DMatrix(x[:, None], x), fastobj.SquaredError()
    print(np.abs(xgb.train(loss.params(dtrain), dtrain, 20, obj=loss).predict(dtrain) - x).max())
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installs_and_trains(route, tmp_path):
    if route == "wheel":  # built from the source distribution, so that is tested too
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    assert float(run_python(TRAIN, site, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})) < 0.02
