"""How soon the report's views are usable, and how soon a filter answers, for results/speed.md.

Run `python tests/benchmarks/explorer.py FOLDER`. It makes two stores there, and needs Chromium.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from browser import Report, chromium
from pcbias import Data, Grid, Sweep
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report
from pcbias.sweeps.loc import sweep as loc

# From the change of address until the browser has drawn the frame that follows the update.
CHANGE = """async change => {
    const started = performance.now();
    go(change);
    while (document.body.dataset.shown !== location.hash) await new Promise(r => setTimeout(r));
    await new Promise(r => requestAnimationFrame(() => setTimeout(r)));
    return (performance.now() - started) / 1000;
}"""


def made(store, sweep, preset, **settings):
    if not store.exists():
        quiet = {"inline": True, "report": False, "progress": False, "neighbours": False}
        sweep.run(preset, store, **quiet, **settings)
    write_report(Store(str(store)))
    size = sum(path.stat().st_size for path in (store / "report").rglob("*"))
    print(f"{store.name}: {size / 1e6:.0f} MB")
    return store


def measure(browser, store, view, changes):
    report, started = Report(browser, store), time.monotonic()
    page = report.open(view=view)
    opened = time.monotonic() - started
    times = [page.evaluate(CHANGE, change) for change in changes]
    filtered = (
        f"median {statistics.median(times):.2f} s, slowest {max(times):.2f} s" if times else ""
    )
    print(f"  {view}: usable in {opened:.2f} s. {filtered}")
    report.assert_clean()
    page.close()


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]).absolute(), np.random.default_rng(0)
    grid = made(
        folder / "216 conditions",
        loc,
        "paper",
        dataset="digits",
        width=[8, 16],
        lr=[0.003, 0.01, 0.03],
        epochs=5,
        members=4,
    )
    y = rng.integers(10, size=51_000)
    x = (rng.integers(200, size=(51_000, 8, 8, 3)) + 5 * y[:, None, None, None]).astype(np.uint8)
    data = Data((x[1000:], y[1000:]), test=(x[:1000], y[:1000]))
    pair = Grid(dataset=data, width=8, lr=[0.001, 0.01], members=4, holdout=0.3, label_noise=0.1)
    two = Sweep("many", quick=pair, analysis="audit")
    many = made(folder / "50,000 examples", two, "quick")
    by_setting = [{"not.whiten": "zca"}, {"not.whiten": None}, {"not.lr": "0.01"}, {"not.lr": None}]
    by_setting += [{"plot": "points"}, {"not.depth": "3"}, {"plot": "heat"}, {"not.depth": None}]
    by_example = [{"class": 3}, {"class": None}, {"q": "1"}, {"q": "12"}, {"q": None}]
    by_example += [{"split": "test"}, {"split": None}, {"pick": "1,2"}]
    changes = {"findings": [], "grid": by_setting, "review": [{"item": n} for n in range(2, 10)]}
    with chromium() as browser:
        for store, views in (
            (grid, ["findings", "grid"]),
            (many, ["findings", "examples", "compare", "review"]),
        ):
            print(store.name)
            for view in views:
                measure(browser, store, view, changes.get(view, by_example))
