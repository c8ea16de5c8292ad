"""The package as users get it: installed outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys
import textwrap
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT
from tests.helpers.problems import run_python

pytestmark = pytest.mark.any_xgboost

TRAIN = """
    import sys
    from pathlib import Path
    import numpy as np, xgboost as xgb, fastobj, fastobj_kernels
    for package in (fastobj, fastobj_kernels):
        folder = Path(package.__file__).parent
        assert folder.parent == Path(sys.argv[1]) and (folder / "py.typed").exists()
    x = np.linspace(0, 1, 200)
    dtrain = xgb.DMatrix(x[:, None], x)
    print(np.abs(fastobj.train({}, dtrain, 20, obj=fastobj.SquaredError()).predict(dtrain) - x).max())
    for name in ("XGBRegressor", "lightgbm", "dask", "spark"):
        try:
            getattr(fastobj, name)
        except ImportError as error:
            print(error)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def link(source, target):
    if os.name == "nt":  # where a link takes a privilege
        (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    else:
        target.symlink_to(source)


def link_requirements(distribution, site):
    """Give `site` what pip would install for a distribution, from this environment and so with no network."""
    for requirement in map(Requirement, distribution.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            needed = metadata.distribution(requirement.name)
            for name in {path.parts[0] for path in needed.files} - {"..", *os.listdir(site)}:
                link(needed.locate_file(name), site / name)
            link_requirements(needed, site)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installs_and_trains_and_names_each_missing_extra(route, tmp_path):
    if route == "wheel":  # built from the source distribution, so that is tested too
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    link_requirements(*metadata.distributions(name="fastobj", path=[str(site)]), site)
    # With -S it sees none of this environment's packages.
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    error, *messages = run(sys.executable, "-S", "-c", textwrap.dedent(TRAIN), site, **options).splitlines()
    assert float(error) < 0.02
    for extra, message in zip(("sklearn", "lightgbm", "dask", "spark"), messages, strict=True):
        assert f'pip install "fastobj[{extra}]"' in message


def test_lightgbms_estimators_name_their_second_extra():
    code = """
        import fastobj.lightgbm
        try:
            fastobj.lightgbm.LGBMRegressor
        except ImportError as error:
            print(error)
    """
    assert 'pip install "fastobj[sklearn]"' in run_python(code, without=("sklearn",))
