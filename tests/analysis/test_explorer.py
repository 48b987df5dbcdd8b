"""The report's interactive views in a real browser, against the store's own tables."""

import io
import re
import shutil
import xml.etree.ElementTree as ET
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from browser import Report, chromium, needs_chromium
from helpers import images, read, run
from pcbias import Grid, Results, Sweep
from pcbias.analysis._figures import style
from pcbias.analysis._report.folder import write_report

pytestmark = needs_chromium
CLASSES = ["=1+1", "<img src=x onerror=alert(1)>", 'plain, "quoted"']
EPOCHS, MEMBERS, ENDS = 8, 6, ("", "_low", "_high")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Photos whose classes and files have names that a page or a spreadsheet might run."""
    folder, data = tmp_path_factory.mktemp("explored"), images(300, (3, 6, 6))
    pixels = (255 * (data.x_train - data.x_train.min()) / np.ptp(data.x_train)).astype(np.uint8)
    for i, (image, label) in enumerate(zip(pixels, data.y_train, strict=True)):
        (own := folder / "photos" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(own / f"<b>{i}.png")
    shared = {"dataset": folder / "photos", "lr": [0.01, 0.1], "width": 8, "batch_size": 20}
    shared |= {"epochs": EPOCHS, "members": MEMBERS}
    grids = [  # Pairs along `amplify` have no `amplify_to` in common.
        Grid(**shared, whiten=["none", "zca"]),
        Grid(**shared, whiten="none", amplify="top", amplify_to=0.9),
        Grid(**shared, whiten="zca", amplify="top", amplify_to=0.2),
    ]
    found, _ = run(folder / "s", Sweep("test", quick=grids, measure=["convergence"]))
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
    return (
        read(store, "conditions").query("amplify == 'none'").set_index(["whiten", "lr"]).condition
    )


def scores(store, id):
    return Results(store).scores().query("condition == @id and split == 'train'")


def curve(store, id, example):
    rows = read(store, "predictions").query("condition == @id and split == 'train' and epoch > 0")
    return rows.correct.map(lambda row: row[example]).groupby(rows.epoch).mean().tolist()


def exported(report):
    return pd.read_csv(report.saved("#export"))


def in_words(row, name, sign=""):
    return "{:{s}.3f} [{:{s}.3f}, {:{s}.3f}]".format(*(row[name + end] for end in ENDS), s=sign)


def points(report):
    """The grid's dots, by condition: each one's value and the top of its interval."""
    traces = [trace for trace in report.traces("grid") if "error_y" in trace]
    each = (zip(t["customdata"], t["y"], t["error_y"]["array"], strict=True) for t in traces)
    return {id: (value, value + above) for own in each for id, value, above in own}


def test_the_first_screen_ranks_the_settings_as_the_table_does(report, store):
    page = report.open()
    ranked = read(store, "report/contrasts.parquet").query("rank > 0").sort_values("rank")
    unclear = ~((ranked.change_kappa_low > 0) | (ranked.change_kappa_high < 0))
    ranked = ranked.assign(unclear=unclear).sort_values("unclear", kind="stable")
    shown = page.locator("li.row .change").all_text_contents()
    expected = [in_words(row, "change_kappa", "+") for _, row in ranked.iterrows()]
    assert len(shown) == 3 and [text.replace("−", "-") for text in shown] == expected
    first = ranked.iloc[0]
    way = "more" if first.change_kappa > 0 else "less"
    subject = {"whiten": "Whitening", "amplify": "Amplifying", "lr": "learning rate"}[first.setting]
    assert re.search(f"{subject}.* {way} consistent", page.inner_text(".headline"))
    assert f"by {abs(first.change_kappa):.3f}, with a 95% interval" in page.inner_text(".sureness")
    assert page.locator(".ranking").bounding_box()["y"] < 300
    page.hover(".sureness dfn")
    assert "same training examples right" in page.inner_text("#meaning")


def test_a_link_opens_exactly_its_pairs_and_back_returns_to_the_place(report, store):
    page, effects = report.open(), read(store, "report/effects.parquet")
    page.click("#contents a:has-text('Each setting')")
    for words, axis in ("Amplifying", "amplify"), ("Whitening", "whiten"):
        link = report.settled().locator(".part .findings li", has_text=words).get_by_role("link")
        link.scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        link.click()
        own = effects[effects.axis == axis]
        ends = next(trace for trace in report.traces("grid") if "meta" in trace)["meta"]
        assert sorted(zip(ends[::3], ends[1::3], strict=True)) == sorted(
            zip(own.baseline, own.condition, strict=True)
        )
        changes = sorted(in_words(row, "change_kappa", "+") for _, row in own.iterrows())
        assert sorted(row["Change in κ"] for row in report.rows("#grid-table")) == changes
        assert 0 < page.locator("#plot-grid").bounding_box()["y"] < 300
        page.go_back()
        assert report.settled().evaluate("scrollY") == place > 0 and link.is_visible()


def test_a_table_is_filtered_by_any_word_that_it_shows(report, store):
    page = report.open()
    page.click("#contents a:has-text('pair by pair')")
    search, rows = (
        report.settled().locator("[id$=pair-rows] input"),
        "[id$=pair-rows] tbody tr:visible",
    )
    amplified = read(store, "conditions").query("amplify == 'top'").condition  # noqa: F841
    search.fill("top")
    assert report.settled().locator(rows).count() == len(
        read(store, "report/effects.parquet").query("condition in @amplified")
    )
    search.fill("no such word")
    assert not report.settled().locator(rows).count()


def test_the_grid_has_curves_in_panels_and_a_heat_map(report, store):
    page, curves = report.open(view="grid", col="lr"), read(store, "report/consistency.parquet")
    drawn = [
        (trace["xaxis"], trace["name"], *point)
        for trace in report.traces("grid")
        if trace.get("name")
        for point in zip(trace["customdata"], trace["x"], trace["y"], strict=True)
        if point[0]
    ]
    assert {id for _, _, id, _, _ in drawn} == set(curves.condition)
    for panel, name, id, accuracy, kappa in drawn:
        own = curves[curves.condition == id]
        assert (np.hypot(own.accuracy - accuracy, own.kappa - kappa) < 1e-6).any()
        assert (panel == "x", name) == (own.lr.iloc[0] == 0.01, f"whiten={own.whiten.iloc[0]}")

    for name, value in {"col": "", "plot": "heat", "x": "lr", "down": "whiten"}.items():
        report.settled().select_option(f"[name={name}]", value)
    matched = read(store, "report/matched_kappa.parquet")
    means = matched.pivot_table("kappa", "whiten", "lr", dropna=False)
    np.testing.assert_allclose(np.array(report.traces("grid")[0]["z"], float), means, atol=1e-5)
    saved = pd.read_csv(report.saved("#save-grid-CSV")).pivot_table("kappa", "whiten", "lr")
    np.testing.assert_allclose(saved, means, atol=1e-5)
    assert Image.open(report.saved("#save-grid-PNG")).width > page.viewport_size["width"]
    assert f"{means.iloc[0, 1]:.3f}" in "".join(
        ET.parse(report.saved("#save-grid-SVG")).getroot().itertext()
    )


def test_the_grid_plots_filters_and_shows_a_conditions_curves(report, store):
    page = report.open(view="grid", plot="points", y="loc")
    loc = Results(store).table("loc", split="train").set_index("condition")
    np.testing.assert_allclose(
        [points(report)[id] for id in loc.index], loc[["r", "r_high"]], atol=2e-6
    )
    page.select_option("[name=y]", "train_accuracy")
    report.settled().uncheck("[name='not.whiten'][value=none]")
    report.settled().uncheck("[name='not.amplify'][value=top]")
    for view in ("examples", "grid"):  # The choices outlast a change of tab.
        report.settled().click(f"[data-view={view}]")
    white = loc.query("whiten == 'zca' and amplify == 'none'").sort_values("lr")
    assert {id: y for id, (y, _) in points(report).items()} == pytest.approx(
        dict(white.accuracy), abs=1e-6
    )
    listed = [row["LOC"] for row in report.rows("#grid-table")]
    assert listed == [in_words(row, "r") for _, row in white.iterrows()]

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
    assert len(report.rows("#grid-table")) == 2

    page.click("text=Compare it with its twin")
    twin = report.settled().input_value("[name=b]")
    assert page.input_value("[name=a]") == id
    pairs = read(store, "report/effects.parquet")
    assert {id, twin} in [{*ends} for ends in zip(pairs.baseline, pairs.condition, strict=True)]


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
    x0, x1, y0, y1 = map(float, page.evaluate("address().get('examples.box')").split(","))
    inside = expected[expected.variability.between(x0, x1) & expected.confidence.between(y0, y1)]
    found = exported(report)
    assert 10 < len(inside) < len(expected) and list(found.example) == list(inside.example)
    np.testing.assert_allclose(found.accessibility, inside.accessibility, atol=1e-6)
    assert set(found["class"]) == {"'=1+1", *CLASSES[1:]}
    assert list(found.name.str.removeprefix("'")) == list(inside.name)
    assert not found.name.str.startswith("=").any()


def test_a_selection_is_kept_and_a_tick_leaves_the_table_where_it_is(report):
    page = report.open(view="examples")
    page.locator("#pick-3").scroll_into_view_if_needed()
    place = page.locator("#pick-3").bounding_box()
    page.check("#pick-3")
    assert report.settled().locator("#pick-3").bounding_box() == place
    for view in ("findings", "examples"):
        report.settled().click(f"[data-view={view}]")
    assert report.settled().is_checked("#pick-3")
    report.open(view="examples", **{"examples.box": "-1,2,-1,2"}).uncheck("#pick-3")
    assert list(exported(report).example) == [i for i in range(240) if i != 3]


def test_two_conditions_side_by_side(report, store):
    a, b = ids(store)["none", 0.1], ids(store)["zca", 0.1]
    page, expected = report.open(view="compare", a=a, b=b, pick=7), Results(store).compare(a, b)
    first, second = (scores(store, id).accessibility.to_numpy() for id in (a, b))
    text = page.inner_text("#changes")
    assert f"correlates at {np.corrcoef(first, second)[0, 1]:.3f} [{expected.r_low:.3f}" in text
    assert f"κ changes by {in_words(expected, 'change_kappa', '+')}" in text
    assert f"ceiling is {expected.ceiling:.3f}" in text
    for trace, id in zip(report.traces("curves"), (a, b), strict=True):
        assert trace["y"] == pytest.approx(curve(store, id, 7))
    page.click("#clear")
    np.testing.assert_allclose(exported(report).B_less_A, second - first, atol=1e-6)


@pytest.mark.parametrize(
    ("view", "key"),
    [("grid", "condition"), ("grid", "finding"), ("compare", "b"), ("examples", "study")],
)
def test_an_unknown_id_is_named_and_can_be_dropped(report, view, key):
    page = report.open(view=view, **{key: "<b>gone"})
    assert "“<b>gone”" in report.alert() and not page.locator(".plot").count()
    page.click("text=Go on without it")
    assert report.settled().locator(".plot").count()


def test_a_page_without_its_folder_says_what_is_missing(browser, store, tmp_path):
    folder = shutil.copytree(store / "report", tmp_path / "report")
    next(folder.glob("explorer/study-*")).unlink()
    report = Report(browser, tmp_path)
    report.open(view="grid")
    assert re.search("explorer/study-.* is missing", report.alert())
    shutil.rmtree(folder / "explorer")
    report.page.reload()
    assert "explorer.js is missing" in report.alert() and report.page.is_visible(".headline")


@pytest.mark.parametrize("view", ["compare", "findings", "grid", "examples"])
def test_a_view_fits_a_phone(tabs, store, view):
    report = tabs[375]
    page = report.open(view=view, condition=ids(store).iloc[0], pick="1,2")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    report.assert_clean()
