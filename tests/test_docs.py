import re
from pathlib import Path

import pytest

from docs import make_catalogue

from .problems import needs_starts, run_python

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# The code of each page that has any, and each example.
SNIPPETS = {
    path.name: "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    for path, text in PAGES.items()
    if "```python" in text
} | {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("docs/examples/*.py")}


def run_code(code, folder):
    script = folder / "snippets.py"
    script.write_text(code, encoding="utf-8")
    return run_python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", script, cwd=folder)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[needs_starts] * (name == "distributions.md"))
        for name in SNIPPETS
        if name.endswith(".md")
    ],
)
def test_snippets_run(page, tmp_path):
    run_code(SNIPPETS[page], tmp_path)


def test_the_fraud_example_saves_money(tmp_path):
    output = run_code(SNIPPETS["fraud.py"], tmp_path)
    nothing, logistic, expected_cost = map(float, re.findall(r"^Cost .*: (.*)$", output, re.MULTILINE))
    assert "no problems" in output and expected_cost < logistic < nothing


@needs_starts
def test_the_flights_intervals_are_calibrated_by_the_shift(tmp_path):
    shifted, plain = map(float, re.findall(r"coverage (.*),", run_code(SNIPPETS["intervals.py"], tmp_path)))
    assert plain < 0.85 and 0.88 < shifted < 0.93 and (tmp_path / "intervals.png").exists()


@needs_starts
def test_the_tobit_example_finds_the_demand(tmp_path):
    _, plain, tobit, coverage = map(float, re.findall(r": (.*)", run_code(SNIPPETS["tobit.py"], tmp_path)))
    assert plain < -50 and abs(tobit) < 5 and 0.87 < coverage < 0.93


def test_the_catalogue_is_up_to_date():
    assert PAGES[ROOT / "docs/catalogue.md"] == make_catalogue.page(), "run python docs/make_catalogue.py"


def test_links_and_paths_exist():
    for page, text in PAGES.items():
        named = [page.parent / link for link in re.findall(r"\]\(([^)#:]+)[)#]", text)]
        named += [ROOT / path for path in re.findall(r"`((?:kernels|fastobj|tests|benches|docs)/[\w/.]*)`", text)]
        assert [path for path in named if not path.exists()] == []
