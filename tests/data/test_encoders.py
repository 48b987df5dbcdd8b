"""Frozen encoders, on tiny models of real architectures that the tests make themselves."""

import hashlib
import http.server
import json
import shutil
import sys
import threading
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from helpers import call, quickly, read
from pcbias import Data, InputError
from pcbias._data.encoders import files, model
from pcbias._data.encoders.dataset import Cache
from pcbias._data.loading import load
from pcbias._data.standardise import standardise
from pcbias._store import cache as computed
from pcbias._store import parquet
from pcbias.sweeps.audit import sweep as audit

SIZE = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = ["red", "rose", "ruby", "blue", "navy", "sky"]
VOCABULARY = {w: i for i, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
TEXT = SIZE | {"vocab_size": len(VOCABULARY)}
VISION = SIZE | {"image_size": 16, "patch_size": 8}


def tokenizer(**options):
    return transformers.BertTokenizer(vocab=VOCABULARY, **options)


def processor():
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    return transformers.BitImageProcessor(**sizes)


def saved(path, *parts):
    for part in parts:
        part.save_pretrained(path)
    return path


def embedded_texts(folder, encoder):
    data = load(Data(folder / "texts.csv", encoder=encoder, text_column="review"))
    return data.x_train[:, :, 0, 0], list(data.texts[: len(data.y_train)])


def embedded_photos(folder, encoder):
    data = load(Data(folder / "photos", encoder=encoder))
    photos = [Image.open(folder / "photos" / name) for name in data.example_names("test")]
    return data.x_test[:, :, 0, 0], photos


def id_of(texts, encoder, tmp_path):
    pd.DataFrame({"text": texts, "label": [0, 1] * 3}).to_csv(tmp_path / "own.csv", index=False)
    return load(Data(tmp_path / "own.csv", encoder=encoder, text_column="text")).id


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("encoders"), np.random.default_rng(0)
    torch.manual_seed(0)
    saved(
        folder / "vision",
        transformers.Dinov2Model(transformers.Dinov2Config(**VISION)),
        processor(),
    )
    saved(folder / "text", transformers.BertModel(transformers.BertConfig(**TEXT)), tokenizer())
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


@pytest.mark.parametrize("pooling", ["cls", "lasttoken", "max"])
def test_a_sentence_transformer_keeps_its_pooling_stages_length_and_prompt(
    folder, tmp_path, pooling
):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    first = modules.Transformer(
        str(folder / "text"), max_seq_length=7, model_kwargs={"use_kernels": False}
    )
    stages = [first, modules.Pooling(12, pooling), modules.Dense(12, 5), modules.Normalize()]
    own = SentenceTransformer(modules=stages, prompts={"p": "sky "}, default_prompt_name="p")
    own.save(str(tmp_path / "own"), create_model_card=False)
    x, texts = embedded_texts(folder, tmp_path / "own")
    np.testing.assert_allclose(x, own.encode(texts, batch_size=1), atol=1e-5)

    weights = tmp_path / "own/2_Dense/model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(InputError, match="safetensors"):
        embedded_texts(folder, tmp_path / "own")


def declare(path, pooling):
    """Makes a folder a sentence-transformers model, in the layout that the hub's models have."""
    stages = [("", "Transformer"), ("1_Pooling", "Pooling")]
    listed = [
        {"name": kind, "path": own, "type": f"sentence_transformers.models.{kind}"}
        for own, kind in stages
    ]
    (path / "modules.json").write_text(json.dumps(listed))
    (path / "1_Pooling").mkdir(exist_ok=True)
    settings = {"word_embedding_dimension": 12, "pooling_mode_mean_tokens": False}
    (path / "1_Pooling/config.json").write_text(
        json.dumps(settings | {f"pooling_mode_{pooling}": True})
    )
    return path


def test_an_id_changes_with_the_embedding_and_only_then(folder, tmp_path):
    short, own = ["red", "sky", "rose", "navy", "ruby", "blue"], tmp_path / "own"
    long = [f"{word} " * 9 for word in short]
    shutil.copytree(folder / "text", own)
    (own / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    plain = [id_of(texts, own, tmp_path) for texts in (short, long)]
    declare(own, "mean_tokens")
    assert id_of(short, own, tmp_path) == plain[0] and id_of(long, own, tmp_path) != plain[1]
    others = {id_of(short, declare(own, each), tmp_path) for each in ("cls_token", "max_tokens")}
    assert len(others - set(plain)) == 2


def test_the_usual_embedding_has_the_id_of_its_files_and_texts_alone(folder, tmp_path):
    def sha(content):
        return hashlib.sha256(content).digest()

    def keeps_its_id(network, reader, column):
        own = saved(tmp_path / "own", network, reader)
        pd.DataFrame({"text": column, "label": [0, 1] * 3}).to_csv(tmp_path / "a.csv", index=False)
        data = load(Data(tmp_path / "a.csv", encoder=own, text_column="text"))
        revision = sha(b"".join(sha(path.read_bytes()) for path in sorted(own.iterdir()))).hex()[
            :16
        ]
        parts = [revision.encode(), *(sha(text.encode()) for text in data.texts)]
        parts += [
            repr(y.shape).encode() + y.astype("<i8").tobytes() for y in (data.y_train, data.y_test)
        ]
        return data.id == sha(b"".join(parts)).hex()[:16]

    bert = transformers.BertModel(transformers.BertConfig(**TEXT, max_position_embeddings=600))
    rotary = transformers.LlamaModel(transformers.LlamaConfig(**TEXT, head_dim=6))
    texts = [" ".join(WORDS[: n + 1]) for n in range(6)]
    assert keeps_its_id(bert, tokenizer(model_max_length=600), texts)
    assert not keeps_its_id(bert, tokenizer(model_max_length=600), [*texts[1:], "red " * 550])
    assert not keeps_its_id(bert, tokenizer(padding_side="left"), texts)
    assert keeps_its_id(rotary, tokenizer(padding_side="left"), texts)


@pytest.mark.parametrize(
    "kind", ["pads left", "pads left, with stages", "few positions", "T5's encoder"]
)
@torch.no_grad()
def test_a_text_is_embedded_as_it_is_alone(folder, tmp_path, kind):
    length = 6 if kind == "few positions" else 512
    network = transformers.BertModel(
        transformers.BertConfig(**TEXT, max_position_embeddings=length)
    )
    if kind == "T5's encoder":
        sizes = {"d_model": 12, "d_kv": 6, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        network = transformers.T5EncoderModel(transformers.T5Config(vocab_size=11, **sizes))
    reader = tokenizer(padding_side="left" if "left" in kind else "right")
    own = saved(tmp_path / "own", network.eval(), reader)
    x, texts = embedded_texts(folder, declare(own, "mean_tokens") if "stages" in kind else own)
    for found, text in zip(x[:12], texts, strict=False):
        ids = reader(text, truncation=True, max_length=length, return_tensors="pt").input_ids
        np.testing.assert_allclose(found, network(ids).last_hidden_state[0].mean(0), atol=1e-5)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
@torch.no_grad()
def test_a_model_of_images_and_texts_gives_its_shared_space(folder, tmp_path, family):
    words = TEXT | {
        "max_position_embeddings": 16,
        "bos_token_id": 2,
        "eos_token_id": 3,
        "pad_token_id": 0,
    }
    config = getattr(transformers, f"{family}Config")(text_config=words, vision_config=VISION)
    network = getattr(transformers, f"{family}Model")(config).eval()
    reader = tokenizer(model_input_names=["input_ids"])
    both = transformers.VisionTextDualEncoderProcessor(processor(), reader)
    own = saved(tmp_path / "own", network, both)
    assert not (own / "preprocessor_config.json").exists()
    (of_texts, texts), (of_photos, photos) = (
        embedded_texts(folder, own),
        embedded_photos(folder, own),
    )
    tokens = reader(texts, padding="max_length", max_length=16, return_tensors="pt")
    output = network(**tokens, **processor()(photos, return_tensors="pt"))
    for x, expected in ((of_texts, output.text_embeds), (of_photos, output.image_embeds)):
        np.testing.assert_allclose(x / np.linalg.norm(x, axis=1)[:, None], expected, atol=1e-5)


@torch.no_grad()
def test_half_of_a_clip_keeps_its_projection(folder, tmp_path):
    config = transformers.CLIPVisionConfig(**VISION, projection_dim=5)
    network = transformers.CLIPVisionModelWithProjection(config).eval()
    x, photos = embedded_photos(folder, saved(tmp_path / "a", network, processor()))
    expected = network(**processor()(photos, return_tensors="pt")).image_embeds
    np.testing.assert_allclose(x, expected, atol=1e-5)

    config = transformers.CLIPTextConfig(**TEXT, bos_token_id=2, eos_token_id=3, projection_dim=5)
    network = transformers.CLIPTextModelWithProjection(config).eval()
    x, texts = embedded_texts(folder, saved(tmp_path / "b", network, tokenizer()))
    expected = network(tokenizer()(texts[3], return_tensors="pt").input_ids).text_embeds
    np.testing.assert_allclose(x[3], expected[0], atol=1e-5)


@pytest.mark.parametrize("family", ["ViT", "DeiT", "IJepa"])
@torch.no_grad()
def test_a_classifier_gives_what_its_head_takes(folder, tmp_path, family):
    config = getattr(transformers, f"{family}Config")(**VISION)
    network = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    x, photos = embedded_photos(folder, saved(tmp_path / "own", network, processor()))
    network.classifier = torch.nn.Identity()
    expected = network(**processor()(photos, return_tensors="pt")).logits
    np.testing.assert_allclose(x, expected, atol=1e-5)


@torch.no_grad()
def test_a_masked_autoencoder_sees_the_whole_image(folder, tmp_path):
    network = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION)).eval()
    x, photos = embedded_photos(folder, saved(tmp_path / "own", network, processor()))
    network.config.mask_ratio = 0.0
    hidden = network(**processor()(photos, return_tensors="pt")).last_hidden_state
    np.testing.assert_allclose(x, hidden[:, 0], atol=1e-5)


@torch.no_grad()
def test_a_timm_checkpoint(folder, tmp_path):
    import timm

    network = timm.create_model(
        "test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)}
    ).eval()
    timm.models._hub.save_for_hf(network, tmp_path / "own", safe_serialization=True)
    x, photos = embedded_photos(folder, tmp_path / "own")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    network.reset_classifier(0)
    np.testing.assert_allclose(x, network(torch.stack(list(map(prepare, photos)))), atol=1e-5)


def test_imagenet20_reaches_an_encoder_uncut(folder, tmp_path, monkeypatch):
    root = tmp_path / "imagenet"
    for split in ("train", "val"):
        for i in range(20):
            (own := root / split / f"n{i:02}").mkdir(parents=True)
            shutil.copy(folder / f"photos/a/{2 * i}.png", own)
    monkeypatch.setenv("PCBIAS_IMAGENET", str(root))
    named, whole = (load(Data(each, encoder=folder / "vision")) for each in ("imagenet20", root))
    assert named.id == whole.id


def test_hugging_faces_texts_are_those_of_the_same_table(folder):
    import datasets

    options = {"encoder": folder / "text", "text_column": "review"}
    source = datasets.Dataset.from_pandas(pd.read_csv(folder / "texts.csv"))
    assert load(Data(source, **options)).id == load(Data(folder / "texts.csv", **options)).id


def test_copies_are_found_before_anything_is_embedded(folder, monkeypatch):
    monkeypatch.delattr(model, "Encoder")
    data = load(Data(folder / "texts.csv", encoder=folder / "text", text_column="review"))
    assert list(data.first_rows) == [data.texts.index(text) for text in data.texts]
    assert data.copies is not None


def test_a_flipped_bit_in_an_embedding_is_found_and_computed_again(folder, tmp_path, monkeypatch):
    texts = Data(folder / "texts.csv", encoder=folder / "text", text_column="review")
    id, x = (first := load(texts)).id, first.x_train
    (path,) = (tmp_path / "cache/embeddings").iterdir()
    content = bytearray(path.read_bytes())
    content[content.index(x[7].tobytes()) + 3] ^= 0x40
    path.write_bytes(content)
    np.testing.assert_allclose(load(texts).x_train, x, atol=1e-5)
    monkeypatch.delattr(model, "Encoder")  # The cache is whole again, so no model is loaded.
    assert load(texts).id == id and np.allclose(load(texts).x_train, x, atol=1e-5)


def flips(path, step):
    """Writes the file with a bit flipped, in every so many of its nonzero bytes in turn."""
    whole = path.read_bytes()
    for place in np.flatnonzero(np.frombuffer(whole, np.uint8))[::step]:
        content = bytearray(whole)
        content[place] ^= 1 << place % 8
        path.write_bytes(content)
        yield


def test_no_flipped_bit_spoils_what_a_cache_gives(tmp_path, monkeypatch):
    kept, values = Cache("a"), {b"one": b"first", b"two": b"second"}
    kept.put(values)
    for _ in flips(next((tmp_path / "cache/embeddings").iterdir()), 3):
        assert kept.get(values).items() <= values.items()
        kept.put(values)

    monkeypatch.setattr(computed, "_WORTHWHILE", -1)
    files = {"b": parquet.encode(pa.table({"value": [1.5, 2.5]}))}
    computed.cached("a", ["b"], lambda _: files)
    for _ in flips(next((tmp_path / "cache/computed").glob("*.parquet")), 7):
        assert computed.cached("a", ["b"], lambda _: files) == files


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """A hub on loopback whose one model is in shards, with stages. Yields it and the requests."""
    root, requests, commit = tmp_path / "published", [], "a" * 40
    transformers.BertModel(transformers.BertConfig(**TEXT)).save_pretrained(
        root, max_shard_size="20KB"
    )
    declare(saved(root, tokenizer()), "cls_token")
    (root / "onnx").mkdir()
    for name in ("pytorch_model.bin", "mine.py", "onnx/config.json", "vocab.txt"):
        (root / name).write_text("\n".join(VOCABULARY))
    held = {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if "/resolve/" in self.path:
                body = held[self.path.split("/", 5)[5]]
            elif "/tree/" in self.path:
                tree = [
                    {"type": "file", "path": k, "size": len(v), "oid": commit}
                    for k, v in held.items()
                ]
                body = json.dumps(tree).encode()
            else:
                body = json.dumps({"id": "a/b", "sha": commit}).encode()
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    constants = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield root, requests
    server.shutdown()
    server.server_close()


def test_a_part_of_a_download_is_completed_to_the_one_revision(hub, monkeypatch):
    root, requests = hub
    for name in ("config.json", "tokenizer.json", min(root.glob("*.safetensors")).name):
        config = Path(huggingface_hub.hf_hub_download("a/b", name))  # As another program might.
    assert not files.at_hand("a/b")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="whole in Hugging Face's"):
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        files.find("a/b")
    revision = files.find(str(root)).revision
    assert files.find("a/b").revision == revision
    max(config.parent.glob("*.safetensors")).unlink()
    assert not files.at_hand("a/b") and files.find("a/b").revision == revision
    assert not [path for path in requests if path.endswith((".bin", ".py")) or "onnx" in path]
    requests.clear()
    assert files.at_hand("a/b") and files.find("a/b").revision == revision and not requests

    (shard := max(root.glob("*.safetensors"))).unlink()
    with pytest.raises(InputError, match=f"lacks {shard.name}"):
        files.find(str(root))


@pytest.mark.parametrize("stages", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no vocabulary", "same embedding.*vocabulary"),
        ("ignores its mask", "another in a batch"),
        ("a weight is missing", "lacks weights, such as embeddings.word"),
        ("cut off", "can't be loaded.*files are whole"),
        ("no tokenizer", "no tokenizer or image processor"),
    ],
)
def test_an_unsound_encoder_is_refused_when_a_run_is_planned(
    folder, tmp_path, fault, message, stages
):
    own = shutil.copytree(folder / "text", tmp_path / "own")
    weights = own / "model.safetensors"
    if fault == "no vocabulary":
        (own / "tokenizer.json").unlink()
    elif fault == "ignores its mask":  # Its convolutions reach into the padding.
        config = transformers.ConvBertConfig(**TEXT, embedding_size=12, initializer_range=1.0)
        saved(own, transformers.ConvBertModel(config))
    elif fault == "a weight is missing":
        save_file({k: v for k, v in load_file(weights).items() if "word" not in k}, weights)
    elif fault == "cut off":
        weights.write_bytes(weights.read_bytes()[:-100])
    else:
        for path in own.glob("tokenizer*"):
            path.unlink()
    own = declare(own, "mean_tokens") if stages else own
    with pytest.raises(InputError, match=message):
        quickly(
            audit, tmp_path / "s", dataset=folder / "texts.csv", encoder=own, text_column="review"
        )
    assert not (tmp_path / "s").exists()


def test_a_stage_of_the_repositorys_own_code_is_never_run(folder, tmp_path):
    own = shutil.copytree(folder / "text", tmp_path / "own")
    (own / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (own / "modules.json").write_text('[{"name": "0", "path": "", "type": "mine.Stage"}]')
    with pytest.raises(InputError, match="its own code"):
        embedded_texts(folder, own)
    assert not (tmp_path / "ran").exists()


def test_each_example_is_embedded_once_across_an_interruption(folder, tmp_path, monkeypatch):
    batches, embed = [], model.Encoder.__call__

    def counted(self, examples):
        batches.append(len(examples))
        if len(batches) == 3:
            raise KeyboardInterrupt
        return embed(self, examples)

    monkeypatch.setattr(model.Encoder, "__call__", counted)
    monkeypatch.setattr(model.Encoder, "check", lambda *_: None)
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


def test_corrected_labels_keep_their_embeddings_and_splits(folder, tmp_path):
    before = load(Data(folder / "photos", encoder=folder / "vision"))
    names = before.example_names("train")
    (tmp_path / "fixes.csv").write_text(f"name,label\n{names[0]},\n{names[1]},b\n")
    after = load(Data(folder / "photos", encoder=folder / "vision", relabel=tmp_path / "fixes.csv"))
    assert after.example_names("train") == names[1:] and after.id != before.id
    assert after.y_train.tolist() == [1, *before.y_train[2:]] and before.y_train[1] == 0
    np.testing.assert_allclose(after.x_train, before.x_train[1:], atol=1e-6)
    assert after.example_names("test") == before.example_names("test")
