"""Loads an encoder with transformers or sentence-transformers, runs it and checks it."""

import contextlib
import json
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from pcbias._base.errors import InputError, first_line
from pcbias._data.encoders.files import STAGES, TEXT, EncoderFiles

_ROUNDING = 1e-5  # As a share of an embedding's largest feature.
# As a share of the gap between two examples' embeddings. GPUs round to about a tenth of it.
_NEGLIGIBLE = 0.01
_DEFAULT_LENGTH = 512  # Tokens, for a tokenizer that states no length.
_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
# Kernels are code from the hub, and a model's settings can name one for its attention.
_WEIGHTS: dict[str, Any] = {
    "use_safetensors": True,
    "use_kernels": False,
    "attn_implementation": None,
}


class Encoder:
    def __init__(self, files: EncoderFiles, kind: str) -> None:
        self._files, self._text = files, kind == TEXT
        # The libraries see only the files that the id covers, so no pickle and no code.
        with tempfile.TemporaryDirectory() as folder, self._explained("loaded", folder):
            for name in files.used:
                (link := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(files.folder / name)
            self._model = _load(files, Path(folder), kind)
        self._pads_left = False
        if (tokenizer := self._model.tokenizer) is not None:
            # Padding on the left would move a text to other positions than it has alone.
            self._pads_left, tokenizer.padding_side = tokenizer.padding_side == "left", "right"
            if tokenizer.pad_token is None:
                tokenizer.pad_token = tokenizer.eos_token

    @torch.inference_mode()
    def __call__(self, examples: Sequence[Any]) -> np.ndarray:
        """From texts, or from images as bytes [3, height, width], to [examples, features]."""
        given = [x if self._text else Image.fromarray(x.transpose(1, 2, 0)) for x in examples]
        with self._explained("run"):
            found = self._model.embed(given)
        if not found.isfinite().all():
            raise InputError(
                f"The encoder {self._files.name} gives NaN or infinity. Choose another."
            )
        return found.flatten(1).cpu().numpy()

    def check(self, sample: Sequence[Any]) -> None:
        """Refuses an encoder whose embedding ignores the example, or depends on its batch."""
        name, together = self._files.name, self(sample)
        gap = np.abs(together - self([_altered(x) if self._text else ~x for x in sample])).max()
        if gap <= _ROUNDING * np.abs(together).max():
            cause = "its tokenizer's vocabulary has their words" if self._text else "it is trained"
            raise InputError(
                f"The encoder {name} gives different examples the same embedding. "
                f"Check that {cause}."
            )
        if np.abs(together[0] - self(sample[:1])[0]).max() > _NEGLIGIBLE * gap:
            raise InputError(
                f"The encoder {name} gives an example one embedding alone, and another in a batch. "
                "Choose another model."
            )

    def definition(self, sample: Sequence[Any], texts: Sequence[str]) -> str:
        """How the embeddings differ from the default ones, for the dataset's id.

        As everywhere, an id omits what is at its default. For images, that is the pooled output or
        the mean over patches. For texts, it is the mean over at most 512 tokens, padded on the
        tokenizer's own side. A length or a side counts only if it changes these texts' embeddings.
        """
        if self._model.definition or not self._text:
            return self._model.definition
        tokenizer, found = self._model.tokenizer, []
        stated = self._files.settings("tokenizer_config.json").get("model_max_length")
        default = min(stated or _DEFAULT_LENGTH, _DEFAULT_LENGTH)
        if (own := tokenizer.model_max_length) != default:
            lengths = (len(tokenizer.encode(text, verbose=False)) for text in texts)
            if any(length > min(own, default) for length in lengths):
                found.append(f"{own} tokens")
        if self._pads_left:
            tokenizer.padding_side = "left"
            left = self(sample)
            tokenizer.padding_side = "right"
            if np.abs(left - self(sample)).max() > _ROUNDING * np.abs(left).max():
                found.append("padded on the right")
        return ", ".join(found)

    @contextlib.contextmanager
    def _explained(self, verb: str, links: str = "") -> Iterator[None]:
        logging = transformers.utils.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause, remedy = first_line(error), "Check that its files are whole, or choose another"
            if "trust_remote_code" in str(error):
                cause, remedy = "it needs its own code, which is never run", "Choose another model"
            elif isinstance(error, ImportError):
                remedy = "Install what it needs"
            elif isinstance(error, torch.OutOfMemoryError):
                remedy = "Free the GPU's memory, or hide the GPU with CUDA_VISIBLE_DEVICES="
            cause = cause.replace(links, self._files.name) if links else cause
            raise InputError(
                f"The encoder {self._files.name} can't be {verb}: {cause}. {remedy}."
            ) from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()


def _altered(text: str) -> str:
    """Other words of the same lengths: each character becomes a neighbour of its own kind."""

    def neighbour(character: str) -> str:
        near = (chr(ord(character) ^ bits) for bits in (1, 2, 3, 0))
        return next(c for c in near if unicodedata.category(c) == unicodedata.category(character))

    return "".join(c if c.isspace() else neighbour(c) for c in text)


@dataclass(frozen=True)
class _Model:
    embed: Callable[[list[Any]], torch.Tensor]  # Texts or Pillow's images to [examples, features].
    # Which embedding it is. It is empty for the default: see `Encoder.definition`.
    definition: str = ""
    tokenizer: Any = None


def _load(files: EncoderFiles, folder: Path, kind: str) -> _Model:
    """The embedding that the model's makers define. `folder` holds only the files that are used."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if STAGES in files.used:
        return _stages(files, folder, device)
    config = transformers.AutoConfig.from_pretrained(folder, **_SAFELY)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder would hide patches at random.
        config.mask_ratio = 0.0
    if getattr(config, "model_args", None):  # timm saves its head's size, which transformers sets.
        config.model_args.pop("num_classes", None)
    loader: Any = transformers.AutoModel
    if (saved := (config.architectures or [""])[0]).endswith(
        "WithProjection"
    ):  # One tower of CLIP.
        loader = getattr(transformers, saved)
    elif type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:  # T5 needs no decoder.
        loader = transformers.AutoModelForTextEncoding
    network, pools = _network(files.name, loader, folder, config, torch.float32)
    network = network.get_encoder() if network.config.is_encoder_decoder else network
    network = network.eval().to(device)
    return _texts(network, folder) if kind == TEXT else _images(network, folder, pools)


def _network(name: str, loader: Any, folder: Path, config: Any, dtype: Any) -> tuple[Any, bool]:
    """The network, and whether its pooler has weights. A classifier's file often has none."""
    network, loading = loader.from_pretrained(
        folder, config=config, dtype=dtype, output_loading_info=True, **_WEIGHTS, **_SAFELY
    )
    # A weight that the file lacks is drawn at random.
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler")):
        raise InputError(
            f"The encoder {name} lacks weights, such as {missing[0]}. Save the whole model."
        )
    return network, not loading["missing_keys"]


def _stages(files: EncoderFiles, folder: Path, device: str) -> _Model:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    options = _WEIGHTS | {"dtype": torch.float32}
    model: Any = SentenceTransformer(str(folder), device=device, model_kwargs=options, **_SAFELY)
    # The library doesn't say which weights were missing, so each network is opened again.
    for stage, entry in zip(model, json.loads((folder / STAGES).read_bytes()), strict=False):
        if isinstance(stage, Transformer):
            _network(files.name, type(stage.model), folder / entry["path"], stage.config, "auto")
    only_a_mean = (
        "config.json" in files.used
        and [type(stage) for stage in model] == [Transformer, Pooling]
        and model[1].pooling_mode == "mean"
        and model.modalities == ["text"]
        and not (model[0].do_lower_case or model[0].processing_kwargs)
        and not (model.prompts.get(model.default_prompt_name) or model.truncate_dim)
    )
    return _Model(
        lambda examples: model.encode(examples, convert_to_tensor=True, show_progress_bar=False),
        "" if only_a_mean else f"the stages of {files.revision}",
        model.tokenizer if isinstance(model[0], Transformer) else None,
    )


def _texts(network: Any, folder: Path) -> _Model:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
    stated = tokenizer.model_max_length < transformers.tokenization_utils_base.LARGE_INTEGER
    length = tokenizer.model_max_length if stated else _DEFAULT_LENGTH
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", 0)
    tokenizer.model_max_length = min(length, positions) if positions > 0 else length

    def tokens(texts: list[str], padding: str) -> Any:
        given = tokenizer(texts, padding=padding, truncation=True, return_tensors="pt")
        return given.to(network.device)

    def features(texts: list[str]) -> torch.Tensor:
        # SigLIP reads the last position, and was trained on texts padded to the full length.
        output = getattr(network, "get_text_features", network)(**tokens(texts, "max_length"))
        return output.text_embeds if "text_embeds" in output else output.pooler_output

    def mean(texts: list[str]) -> torch.Tensor:
        given = tokens(texts, "longest")
        hidden = getattr(network, "text_model", network)(**given).last_hidden_state
        real = given["attention_mask"][..., None]
        return (hidden * real).sum(dim=1) / real.sum(dim=1)

    if hasattr(network, "get_text_features") or hasattr(network, "text_projection"):
        return _Model(features, "text features", tokenizer)
    return _Model(mean, "", tokenizer)


def _images(network: Any, folder: Path, pools: bool) -> _Model:
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **_SAFELY)

    def outputs(images: list[Any]) -> Any:
        given = processor(images=images, return_tensors="pt").to(network.device)
        return getattr(network, "get_image_features", network)(**given)

    def mean(images: list[Any]) -> torch.Tensor:
        hidden = outputs(images).last_hidden_state
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)

    offered = outputs([Image.new("RGB", (224, 224))])
    if "image_embeds" in offered:
        return _Model(lambda images: outputs(images).image_embeds, "image features")
    if pools and "pooler_output" in offered:
        return _Model(lambda images: outputs(images).pooler_output)
    has_token = any(name.endswith("cls_token") for name, _ in network.named_parameters())
    if has_token and offered.last_hidden_state.ndim == 3:
        return _Model(lambda images: outputs(images).last_hidden_state[:, 0], "class token")
    return _Model(mean)
