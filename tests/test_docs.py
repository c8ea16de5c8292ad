import contextlib
import io
import re
import runpy

import pytest

from docs import make_catalogue
from tests.helpers import ROOT
from tests.helpers.problems import needs_starts, run_python
from tests.helpers.references import XGBOOST

PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {path: path.read_text(encoding="utf-8") for path in PATHS}


def all_snippets():
    """The code of each page that has any, and each example. Spark's is kept apart, for its own tests."""
    found = {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("docs/examples/*.py")}
    for path, text in PAGES.items():
        for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            name = "spark" if "pyspark" in block else path.relative_to(ROOT).as_posix()
            found[name] = f"{found[name]}\n{block}" if name in found else block
    return found


SNIPPETS = all_snippets()
NEEDS = {
    "docs/quantiles-and-distributions.md": [needs_starts],
    "docs/distributions.md": [needs_starts],  # its name up to release 0.3
    "docs/recipes/forecast-with-costs.md": [needs_starts],
    "docs/recipes/forecast.md": [needs_starts],  # its name in release 0.2
    "docs/recipes/many-classes.md": [pytest.mark.skipif(XGBOOST < (3, 5), reason="its parameter is new in 3.5")],
}


def run_code(code, folder):
    """Run a script, and return what it prints. Unless it starts processes, it shares this process's compiled code."""
    script = folder / "snippets.py"
    script.write_text(code, encoding="utf-8")
    if "LocalCluster" in code:
        return run_python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", script, cwd=folder)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(script), run_name="__main__")
    return output.getvalue()


@pytest.mark.parametrize(
    "page", [pytest.param(name, marks=NEEDS.get(name, [])) for name in SNIPPETS if name.endswith(".md")]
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


def anchors(text):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text, flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_into_pages_meet_a_heading():
    for page, text in PAGES.items():
        for link, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", text):
            assert anchor in anchors(PAGES[(page.parent / link).resolve() if link else page]), page


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link for link in re.findall(r"\]\(([^)#:]+)[)#]", PAGES[ROOT / "README.md"])}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_each_pages_name_is_its_title():
    for page, text in PAGES.items():
        if page.name != "README.md":
            title = re.search(r"^# .*", text, re.MULTILINE)[0]
            assert anchors(title) == {page.stem.lower()}


def test_the_site_and_its_reference_leave_nothing_out():
    in_menu = {ROOT / "docs" / name for name in re.findall(r"[\w/-]+\.md", (ROOT / ".mkdocs.yml").read_text())}
    assert in_menu == {page for page in PAGES if page.parent != ROOT}
    modules = {
        "fastobj",
        *(f"fastobj.{path.stem}" for path in (ROOT / "fastobj").iterdir() if re.match(r"[a-z]+(\.py)?$", path.name)),
    }
    for_programs = modules - {"fastobj.stored"}  # which only pickles name
    assert set(re.findall(r"^::: (.*)", PAGES[ROOT / "docs/api-reference.md"], re.MULTILINE)) == for_programs
