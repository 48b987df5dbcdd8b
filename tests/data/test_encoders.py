"""Frozen encoders, on tiny models of real architectures that the tests make themselves."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

from helpers import call, quickly, read
from pcbias import Data, InputError
from pcbias._data.encoders import model
from pcbias._data.loading import load
from pcbias._data.transforms.standardise import standardise
from pcbias.sweeps.audit import sweep as audit

SIZE = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = ["red", "rose", "ruby", "blue", "navy", "sky"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("encoders"), np.random.default_rng(0)
    torch.manual_seed(0)
    vision = transformers.Dinov2Config(**SIZE, image_size=16, patch_size=8)
    transformers.Dinov2Model(vision).save_pretrained(folder / "vision")
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    transformers.BitImageProcessor(**sizes).save_pretrained(folder / "vision")
    vocabulary = {
        w: i for i, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    }
    transformers.BertModel(transformers.BertConfig(**SIZE, vocab_size=11)).save_pretrained(
        folder / "text"
    )
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "text")
    for i in range(50):
        (own := folder / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(20 + i, 30, 3), dtype=np.uint8)).save(
            own / f"{i}.png"
        )
    texts = [" ".join(rng.choice(WORDS[3 * (i % 2) :][:3], 1 + i % 9)) for i in range(80)]
    texts[0] = 'red, "<b>rose</b>"\nruby'
    table = pd.DataFrame({"review": texts, "stars": 1, "label": ["warm", "cold"] * 40})
    table.to_csv(folder / "texts.csv", index=False)
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path / "cache"))


@torch.no_grad()
def test_embeddings_are_the_models_own_and_keep_their_spectrum(folder):
    data = load(Data(folder / "photos", encoder=folder / "vision"))
    picture = Image.open(folder / "photos" / data.example_names("test")[3])
    given = transformers.AutoImageProcessor.from_pretrained(folder / "vision")(
        picture, return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(folder / "vision")(**given).pooler_output
    np.testing.assert_allclose(data.x_test[3].ravel(), expected[0], atol=1e-5)
    ratios = standardise(data)[0].std(axis=0) / data.x_train.std(axis=0).ravel()
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)

    data = load(Data(folder / "texts.csv", encoder=folder / "text", text_column="review"))
    tokens = transformers.AutoTokenizer.from_pretrained(folder / "text")(
        data.texts[5], return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(folder / "text")(**tokens).last_hidden_state
    np.testing.assert_allclose(data.x_train[5].ravel(), expected[0].mean(0), atol=1e-5)


def test_each_example_is_embedded_once_across_an_interruption(folder, tmp_path, monkeypatch):
    batches, embed = [], model.Encoder.__call__

    def counted(self, examples):
        batches.append(len(examples))
        if len(batches) == 3:
            raise KeyboardInterrupt
        return embed(self, examples)

    monkeypatch.setattr(model.Encoder, "__call__", counted)
    first = load(Data(folder / "photos", encoder=folder / "vision"))
    with pytest.raises(KeyboardInterrupt):
        first.complete(print)
    moved = shutil.copytree(folder / "vision", tmp_path / "moved")
    again = load(Data(folder / "photos", encoder=moved))
    assert again.id == first.id and len(again.x_train) == 40
    assert len(load(Data(folder / "photos", encoder=moved, subsample=20)).x_train) == 20
    assert sum(batches) - batches[2] == 50


@pytest.mark.filterwarnings("ignore:.*no test split")
def test_an_audit_shows_the_original_texts_and_images(folder, tmp_path, capsys):
    common = {"members": 4, "epochs": 2}
    texts = {"dataset": folder / "texts.csv", "encoder": folder / "text", "text_column": "review"}
    quickly(audit, tmp_path / "s", dataset=folder / "photos", encoder=folder / "vision", **common)
    scores = quickly(audit, tmp_path / "s", **texts, **common).scores()
    assert scores.set_index("name").text["row 0"] == 'red, "<b>rose</b>"\nruby'
    assert call(capsys, "report", tmp_path / "s")[0] == 0
    page = (tmp_path / "s/report/index.html").read_text()
    assert "&lt;b&gt;rose" in page and "<b>rose" not in page and page.count("<q>") == 24
    assert (
        page.count("data:image/png") == 24
        and read(tmp_path / "s", "examples").thumbnail.count() == 50
    )
    assert call(capsys, "scores", tmp_path / "s", "--out", tmp_path / "all.csv")[0] == 0


@pytest.mark.parametrize(
    ("dataset", "encoder", "column", "message"),
    [
        ("photos", "absent", None, "isn't a folder"),
        ("photos", "text", None, "takes text"),
        ("texts.csv", "vision", "review", "takes images"),
        ("texts.csv", "vision", None, "rows of features"),
        ("texts.csv", "text", "reveiw", "Correct --text-column"),
        ("texts.csv", None, "review", "needs a model"),
        ("gap.csv", "text", "review", "line 3 has an empty text"),
        ("broken", "vision", None, r"7.png can't be read"),
        ("photos", "pickled", None, "no model.safetensors"),
        ("photos", "custom", None, "its own code"),
    ],
)
def test_what_cant_be_embedded_is_named_before_training(
    folder, tmp_path, dataset, encoder, column, message
):
    here = shutil.copytree(folder, tmp_path / "here")
    (here / "gap.csv").write_text("review,label\nred,a\n ,b\nsky,b\nrose,a\n")
    (shutil.copytree(here / "photos", here / "broken") / "b/7.png").write_bytes(b"\x89PNG")
    (shutil.copytree(here / "vision", here / "pickled") / "model.safetensors").rename(
        here / "pickled/pytorch_model.bin"
    )
    custom = shutil.copytree(here / "vision", here / "custom")
    (custom / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = '{"model_type": "mine", "auto_map": {"AutoConfig": "mine.C", "AutoModel": "mine.M"}}'
    (custom / "config.json").write_text(own)
    with pytest.raises(InputError, match=message):
        data = Data(here / dataset, encoder=encoder and here / encoder, text_column=column)
        quickly(audit, tmp_path / "s", dataset=data)
    assert not (tmp_path / "s").exists() and not (tmp_path / "ran").exists()


def test_without_the_extra_the_error_names_it(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"\[encoders\]"):
        load(Data(folder / "photos", encoder=folder / "vision"))
