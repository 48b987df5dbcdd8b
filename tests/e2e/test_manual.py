"""Every Python example of the manual runs, and every link in it leads somewhere."""

import functools
import re
import shutil

import matplotlib
import pytest

from helpers import ROOT, blank_figures, quickly
from pcbias import Sweep
from pcbias._sweep.sweep import plan_of
from pcbias.sweeps.scores import sweep as scores

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^ *```python\n(.*?)^ *```", re.S | re.M)
# These pages read the store that an earlier command is taken to have left.
READERS = "scores.md", "statistics.md", "store.md"


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    quickly(scores, store := tmp_path_factory.mktemp("earlier"), epochs=2, width=8)
    return store


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=name)
def test_a_pages_examples_run_in_order(page, earlier, tmp_path, monkeypatch, warm_children):
    blank_figures(monkeypatch)  # The report's. Those that a page asks for are drawn.
    monkeypatch.setattr(Sweep, "run", functools.partialmethod(Sweep.run, inline=True))  # For speed.
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    if page.name in READERS:
        shutil.copytree(earlier, "results")
    names, text = {"__name__": "manual"}, page.read_text()
    for found in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, found.start(1))  # So that errors give the page's line.
        exec(compile(padding + found[1], page, "exec"), names)
    for sweep in (value for value in names.values() if isinstance(value, Sweep)):
        assert plan_of(sweep, "quick", {}).ensembles


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [name(page) for page in PAGES[1:] if f"({name(page)})" not in readme] == []
