"""From an audit, through the review in a real browser, to a run on the corrected labels."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from browser import Report, chromium, needs_chromium
from helpers import blank_figures, call, quickly, read, sets
from pcbias import Data, Results
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report
from pcbias.sweeps.audit import sweep as audit

pytestmark = needs_chromium
CLASSES = ["=red", "<b>green", 'blue, "navy"']
SMALL = {"members": 8, "epochs": 8, "batch_size": 10}


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A folder with `photos` of three colours, of which a tenth are misfiled, and their audit."""
    folder, rng = tmp_path_factory.mktemp("review"), np.random.default_rng(0)
    for i in range(150):
        pixels = rng.integers(100, size=(4, 4, 3)) + 150 * np.eye(3)[i % 3]
        (own := folder / "photos" / CLASSES[(i + (i % 10 == 0)) % 3]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels.astype(np.uint8)).save(own / f"{i}.png")
    quickly(audit, folder / "store", dataset=folder / "photos", **SMALL)
    write_report(Store(str(folder / "store")))
    return folder


def flagged(store):
    return read(store, "report/audit.parquet").query("flagged")


def press(report, *keys):
    for key in keys:
        report.settled().keyboard.press(key)
    return report.settled()


def test_from_the_audit_to_a_run_on_the_corrections(
    browser, audited, tmp_path, capsys, monkeypatch
):
    blank_figures(monkeypatch)
    store = audited / "store"
    report, flags = Report(browser, store), flagged(store)
    before = read(store, "examples").set_index("name")
    assert {name.rpartition("/")[2] for name in flags.name} == {
        f"{i}.png" for i in range(0, 150, 10)
    }
    assert set(flags.split) == {"train", "test"}
    page, expected = report.open(), dict(before.class_name)
    page.click("text=Review the flagged labels")
    for rank, row in enumerate(flags.itertuples()):
        shown = [
            report.settled().inner_text(each) for each in ("#about h3", "#label", "#suggested")
        ]
        assert shown == [row.name, row.class_name, row.suggested_class]
        if rank == 0:
            picture = Image.open(io.BytesIO(page.locator("#card .picture").screenshot()))
            centres = picture.convert("RGB").resize((4, 4), Image.Resampling.NEAREST)
            stored = np.asarray(Image.open(io.BytesIO(before.thumbnail[row.name])), int)
            assert np.abs(stored - centres).max() <= 2
            press(report, "a", "u", "d")
            del expected[row.name]
        elif rank == 1:
            press(report, "k")
        elif rank == 2:
            (expected[row.name],) = {*CLASSES} - {row.class_name, row.suggested_class}
            press(report, "c", "?", "Enter")
            assert "no class “?”" in page.inner_text("#said")
            press(report, "Backspace", *expected[row.name][:2], "Enter")
        else:
            press(report, "a")
            expected[row.name] = row.suggested_class
        if rank == 4:
            report.settled().reload()
    assert "15 of 15 flagged labels reviewed: 13 changed, 1 kept, 1 dropped" in page.inner_text(
        "#progress"
    )
    file = shutil.copy(report.saved("#export"), tmp_path / "fixes.csv")
    assert not pd.read_csv(file).stack().dropna().str.startswith("=").any()
    report.assert_clean()

    command = "run", "audit", "--inline", "--dataset", audited / "photos", *sets(**SMALL)
    assert call(capsys, *command, "--relabel", file, "--store", tmp_path / "second")[0] == 0
    after = read(tmp_path / "second", "examples").set_index("name")
    assert dict(after.class_name) == expected and after.split.equals(before.split[after.index])

    second = Report(browser, tmp_path / "second")  # Its file must hold the first round too.
    second.open(view="review").set_input_files("#import", file)
    second.page.get_by_text("13 kept").wait_for()
    assert sorted(second.saved("#export").read_text().splitlines()) == sorted(
        file.read_text().splitlines()
    )
    file.write_text(file.read_text() + "nobody.png,=red\n")
    second.page.set_input_files("#import", file)
    second.page.get_by_role("alert").get_by_text("line 16 names “nobody.png”").wait_for()
    status, _, errors = call(capsys, *command, "--relabel", file, "--store", tmp_path / "third")
    assert status == 2 and "line 16" in errors.lower() and "nobody.png" in errors


def test_examples_have_their_flags_and_every_view_fits_a_phone(browser, audited):
    report = Report(browser, audited / "store", 375)
    for view in ("findings", "grid", "review", "examples"):
        page = report.open(view=view, flagged="yes")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    rows, flags = report.rows("#example-table"), flagged(audited / "store")
    assert {(row["name"], row["split"], row["suggested"]) for row in rows} == set(
        zip(flags.name, flags.split, flags.suggested_class, strict=True)
    )
    page.locator("#example-table .picture").first.click()
    assert page.locator("dialog .picture").bounding_box()["width"] > 200
    report.assert_clean()


def test_a_text_is_reviewed_and_exported_whole(browser, tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "blue"]
    size = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=7, intermediate_size=8, **size)
    )
    for part in (model, transformers.BertTokenizer(vocab={w: i for i, w in enumerate(words)})):
        part.save_pretrained(tmp_path / "encoder")
    texts = [f"=<i>{i}</i>\n" + f"{words[5 + i % 2]} " * (150 + i) + "end" for i in range(40)]
    pd.DataFrame({"text": texts, "label": [*"ab" * 19, *"ba"]}).to_csv(
        tmp_path / "t.csv", index=False
    )
    data = Data(tmp_path / "t.csv", encoder=tmp_path / "encoder", text_column="text")
    quickly(audit, tmp_path / "store", dataset=data, **SMALL)
    write_report(Store(str(tmp_path / "store")))
    report, first = (
        Report(browser, tmp_path / "store"),
        Results(tmp_path / "store").table("audit").text[0],
    )
    assert report.open(view="review", all=1).text_content("#card .text") == first and first in texts
    report.open(view="examples")
    assert sorted(pd.read_csv(report.saved("#export")).text) == sorted("'" + text for text in texts)
    report.assert_clean()
