"""The report's interactive views in a real browser, against the store's own tables."""

import io
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from browser import Report, chromium, needs_chromium
from helpers import fill, images, read
from pcbias import Results
from pcbias.analysis._figures import style
from pcbias.analysis._report.folder import write_report

pytestmark = needs_chromium
CLASSES = ["=1+1", "<img src=x onerror=alert(1)>", 'plain, "quoted"']
EPOCHS, MEMBERS = 5, 6


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Photos whose classes and files have names that a page or a spreadsheet might run."""
    folder, data = tmp_path_factory.mktemp("explored"), images(300, (3, 6, 6))
    pixels = (255 * (data.x_train - data.x_train.min()) / np.ptp(data.x_train)).astype(np.uint8)
    for i, (image, label) in enumerate(zip(pixels, data.y_train, strict=True)):
        (own := folder / "photos" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(own / f"<b>{i}.png")
    grid = {"whiten": ["none", "zca"], "lr": [0.01, 0.1], "width": 8, "batch_size": 20}
    found, _ = fill(folder / "s", dataset=folder / "photos", epochs=EPOCHS, members=MEMBERS, **grid)
    Image.new("1", (1600, 500)).save(wide := io.BytesIO(), "PNG")  # As wide as a real figure.
    with mock.patch.object(style, "render", return_value={"png": wide.getvalue()}):
        write_report(found)
    return shutil.copytree(folder / "s", folder / "sent to a colleague #1")


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture(scope="module")
def tabs(browser, store):
    """By width. Tests share them, since a new one takes a second to load the plotting library."""
    return {width: Report(browser, store, width) for width in (1280, 375)}


@pytest.fixture
def report(tabs):
    yield tabs[1280]
    tabs[1280].assert_clean()


def ids(store):
    return read(store, "conditions").set_index(["whiten", "lr"]).condition


def scores(store, id):
    return Results(store).scores().query("condition == @id and split == 'train'")


def curve(store, id, example):
    rows = read(store, "predictions").query("condition == @id and split == 'train' and epoch > 0")
    return rows.correct.map(lambda row: row[example]).groupby(rows.epoch).mean().tolist()


def exported(report):
    with report.settled().expect_download() as download:
        report.page.click("#export")
    return pd.read_csv(download.value.path())


def test_it_opens_on_the_findings_and_each_leads_to_its_evidence(report):
    page = report.open()
    findings = page.locator(".findings li")
    assert findings.first.is_visible() and findings.count() == findings.locator("a").count()
    findings.filter(has_text="Whitening").locator("a").click()
    assert report.settled().input_value("[name=x]") == "whiten"
    page.go_back()
    assert report.settled().locator("#findings").is_visible()


def test_the_grid_plots_filters_and_shows_a_conditions_curves(report, store):
    page, loc = report.open(view="grid"), Results(store).table("loc", split="train")
    for trace in report.traces("grid")[1:]:
        expected = loc.set_index("condition").loc[trace["customdata"]]
        assert set("whiten=" + expected.whiten) == {trace["name"]}
        np.testing.assert_allclose(trace["y"], expected.r, atol=1e-6)
        np.testing.assert_allclose(
            trace["error_y"]["array"], expected.r_high - expected.r, atol=2e-6
        )
    page.select_option("[name=y]", "train_accuracy")
    report.settled().uncheck("[name='not.whiten'][value=none]")
    (trace,), white = report.traces("grid")[1:], loc.query("whiten == 'zca'").sort_values("lr")
    np.testing.assert_allclose(trace["y"], white.accuracy, atol=1e-6)
    listed = [row["LOC"] for row in report.rows("#view .scroll")]
    assert listed == [f"{r.r:.3f} [{r.r_low:.3f}, {r.r_high:.3f}]" for r in white.itertuples()]

    box = page.locator("#plot-grid .point").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)
    page.wait_for_url("**condition=*")
    id, shared = ids(store)["zca", 0.01], report.settled().url
    page.goto("about:blank")
    page.goto(shared)  # The address alone brings the view back.
    accuracy = read(store, "curves").query("condition == @id and split == 'train'")
    line = next(trace for trace in report.traces("accuracy") if trace.get("name") == "train")
    np.testing.assert_allclose(line["y"], accuracy.groupby("epoch").accuracy.mean(), atol=1e-6)
    spread = Results(store).table("convergence", condition=id, pc=1).sort_values("step").spread
    last = report.traces("spread")[-1]["y"][0]
    assert last == pytest.approx(spread.iloc[-1] / spread.iloc[0], abs=1e-5)
    assert len(report.rows("#view .scroll")) == 2


def test_examples_are_sorted_searched_and_filtered_from_the_keyboard(report, store):
    id = ids(store)["none", 0.1]
    page, expected = report.open(view="examples", a=id), scores(store, id)
    for _ in range(2):  # The second press finds the heading still in focus.
        page.keyboard.press("Enter") if _ else page.press("#sort-aum", "Enter")
        report.settled()
    rows, best = report.rows("#example-table"), expected.nlargest(50, "aum")
    assert [row["name"] for row in rows] == list(best.name)
    assert [float(row["confidence"]) for row in rows] == pytest.approx(best.confidence, abs=6e-4)
    page.select_option("[name=class]", label=CLASSES[1])
    report.settled().locator("[name=q]").press_sequentially("<B>1")
    kept = expected[(expected.class_name == CLASSES[1]) & expected.name.str.contains("<b>1")]
    assert {row["name"] for row in report.rows("#example-table")} == set(kept.name)

    example = int(kept.example.iloc[0])
    page.press(f"#pick-{example}", "Space")
    assert report.traces("curves")[0]["y"] == pytest.approx(curve(store, id, example))
    assert page.locator("#view .gallery li b").inner_text() == CLASSES[1]
    shown = Image.open(io.BytesIO(page.locator("#view .gallery .picture").screenshot()))
    stored = Image.open(io.BytesIO(read(store, "examples").thumbnail[example]))
    centres = shown.convert("RGB").resize(stored.size, Image.Resampling.NEAREST)
    assert np.abs(np.asarray(centres, int) - np.asarray(stored)).max() <= 2
    assert not page.locator("img[src=x], #view td b").count()


def test_a_box_selects_examples_and_they_are_exported_as_text(report, store):
    id = ids(store)["none", 0.1]
    page, expected = report.open(view="examples", a=id), scores(store, id)
    area = page.locator("#plot-map .nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 0.2 * area["width"], area["y"] + 0.1 * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + 0.8 * area["width"], area["y"] + 0.7 * area["height"], steps=4)
    page.mouse.up()
    page.wait_for_url("**box=*")
    x0, x1, y0, y1 = map(float, page.evaluate("address().get('box')").split(","))
    inside = expected[expected.variability.between(x0, x1) & expected.confidence.between(y0, y1)]
    found = exported(report)
    assert 10 < len(inside) < len(expected) and list(found.example) == list(inside.example)
    np.testing.assert_allclose(found.accessibility, inside.accessibility, atol=1e-6)
    assert set(found["class"]) == {"'=1+1", *CLASSES[1:]}
    assert list(found.name.str.removeprefix("'")) == list(inside.name)
    assert not found.name.str.startswith("=").any()


def test_two_conditions_side_by_side(report, store):
    a, b = ids(store)["none", 0.1], ids(store)["zca", 0.01]
    page = report.open(view="compare", a=a, b=b, pick=7)
    first, second = (scores(store, id).accessibility.to_numpy() for id in (a, b))
    assert f"correlates at {np.corrcoef(first, second)[0, 1]:.3f}" in page.inner_text("#view")
    for trace, id in zip(report.traces("curves"), (a, b), strict=True):
        assert trace["y"] == pytest.approx(curve(store, id, 7))
    page.click("#clear")
    np.testing.assert_allclose(exported(report).B_less_A, second - first, atol=1e-6)


@pytest.mark.parametrize("view", ["compare", "findings", "grid", "examples"])
def test_a_view_fits_a_phone(tabs, store, view):
    report = tabs[375]
    page = report.open(view=view, condition=ids(store).iloc[0], pick="1,2", page="x", sort="?")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    report.assert_clean()
