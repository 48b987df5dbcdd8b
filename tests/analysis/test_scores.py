"""Per-example scores: by hand, on planted noise, across formats, and in files and the page."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from helpers import blank_figures, call, fill, images, read, run, save
from pcbias import Data, InputError, Recorder
from pcbias.analysis import scores
from pcbias.analysis._report.folder import write_report
from pcbias.sweeps.scores import sweep


class Scripted(torch.nn.Module):
    """Gives example i, whose input is [i], the logits that it is told to."""

    def forward(self, x):
        return self.table[x[:, 0].long()]


def test_each_score_by_hand(tmp_path):
    # The label's probability for three examples, from epoch 0 to 4, in each of two members.
    chances = [
        [[0.9, 0.2, 0.8, 0.4, 0.6], [0.1, 0.6, 0.7, 0.8, 0.9], [0.9, 0.1, 0.2, 0.1, 0.2]],
        [[0.1, 0.6, 0.4, 0.6, 0.4], [0.1, 0.2, 0.8, 0.8, 0.8], [0.1, 0.1, 0.1, 0.1, 0.1]],
    ]
    y, model = np.array([0, 0, 1]), Scripted()
    for member, table in enumerate(chances):
        for epoch, p in enumerate(np.array(table).T):
            first = np.where(y == 0, p, 1 - p)
            model.table = torch.tensor(np.log([first, 1 - first]).T)
            if epoch == 0:
                data = Data((np.array([[0.0], [1.2], [2.5]]), y))
                recorder = Recorder(
                    model, data, name="hand", epochs=4, member=member, store=tmp_path
                )
            else:
                recorder.record()
    found, ln = scores(tmp_path, neighbours=1), np.log
    expected = {
        "accessibility": [0.5, 0.875, 0],
        "accessibility_se": [0, 0.125, 0],
        "learned_epoch": [(4 + 5) / 2, (1 + 2) / 2, 5],
        "learned": [0.5, 1, 0],
        "forgetting": [(1 + 2) / 2, 0, 4],  # The last is never learned, in four epochs.
        "forgetting_se": [0.5, 0, 0],
        "confidence": [0.5, (0.75 + 0.65) / 2, (0.15 + 0.1) / 2],
        "variability": [(0.05**0.5 + 0.1) / 2, (0.0125**0.5 + 0.0675**0.5) / 2, 0.05 / 2],
        "aum": [0, (ln(1.5 * 7 / 3 * 4 * 9) + ln(16)) / 8, -(2 * ln(36) + 4 * ln(9)) / 8],
        "el2n": np.sqrt(2) * np.array([(0.8 + 0.4) / 2, (0.4 + 0.8) / 2, 0.9]),
        "critical_pc": [1, 1, 1],
        "discriminability": [1, 1, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].astype(float), values, atol=1e-6, err_msg=name)


def test_aum_finds_flipped_labels(tmp_path):
    run(tmp_path, sweep, label_noise=0.1, members=3)
    found = scores(tmp_path).query("split == 'train'")
    flipped = found.class_name != found.source_class
    assert flipped.sum() == 144 and roc_auc_score(flipped, -found.aum) > 0.95


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A store from a folder in which one bright picture lies among the dark ones."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, level in (("<script>", 50), ("=1+1", 200)):
        (folder / "data" / name).mkdir(parents=True)
        for i in range(30):
            pixels = rng.normal(200 if i == 7 else level, 15, (6, 6, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "data" / name / f"é {i}.png")
    store, _ = fill(folder / "s", dataset=folder / "data", width=8, lr=0.02, members=4, measure=())
    with pytest.MonkeyPatch.context() as monkeypatch:
        blank_figures(monkeypatch)
        write_report(store)
    return folder / "s"


def test_scores_point_at_the_file(photos):
    hardest = scores(photos).nsmallest(1, "aum").iloc[0]
    assert hardest["name"] == "<script>/é 7.png" and hardest.discriminability < 0.5


def test_the_gallery_shows_it_and_keeps_names_as_text(photos):
    page = (photos / "report/index.html").read_text()
    assert page.count("<script>") == 2  # The page's own.
    hardest = re.search(r'labels worth checking.*?<li title="(.*?)"><img src="data:', page, re.S)
    assert hardest[1] == "&lt;script&gt;/é 7.png"
    table = read(photos, "report/score_correlations.parquet").set_index(["score_a", "score_b"])
    train = scores(photos).query("split == 'train'")
    assert table.r["aum", "el2n"] == pytest.approx(train.aum.corr(train.el2n, method="spearman"))


def test_the_files_hold_the_same_and_no_formula(photos, tmp_path, capsys):
    for name in ("s.parquet", "s.CSV"):
        assert call(capsys, "scores", photos, "--out", tmp_path / name)[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "s.parquet"), scores(photos))
    with (tmp_path / "s.CSV").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["class_name"] for row in rows} == {"<script>", "'=1+1"}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    np.testing.assert_array_equal([float(row["aum"]) for row in rows], scores(photos).aum)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "s.xlsx"], ".parquet or .csv"),
        (["--out", "absent/s.csv"], "folder that exists"),
        (["--out", "s.csv", "--neighbours", "101"], "from 1 to 100"),
    ],
)
def test_bad_options_leave_no_file(arguments, message, photos, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, errors = call(capsys, "scores", photos, *arguments)
    assert status == 2 and message in errors and not list(tmp_path.iterdir())


def test_a_store_with_no_classifier_says_so(tmp_path):
    fill(tmp_path, model="diagonal", steps=2, members=1)
    with pytest.raises(InputError, match="no scores"):
        scores(tmp_path)


def test_renamed_classes_and_a_new_condition_replace_the_old(tmp_path):
    dataset, small = images(), {"width": 4, "epochs": 1, "members": 1, "measure": ()}
    for classes, lr in ((["a", "b", "c"], 0.1), (["x", "y", "z"], 0.2)):
        path = save(tmp_path / "d.npz", dataset, classes=classes)
        _, (block,) = fill(tmp_path / "s", dataset=path, lr=lr, **small)
    found = scores(tmp_path / "s")
    assert set(found.class_name) == set(found.source_class) == {"x", "y", "z"}
    assert found.condition.nunique() == 2
    assert set(scores(tmp_path / "s", sweep="test").condition) == {block.ensemble.id}
