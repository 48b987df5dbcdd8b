"""The embedding that each kind of model defines, through transformers or sentence-transformers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from pcbias._base.errors import InputError
from pcbias._data.encoders.files import STAGES, TEXT, EncoderFiles

USUAL_LENGTH = 512  # Tokens, for a tokenizer that states no length.
_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
# Kernels are code from the hub, and a model's settings can name one for its attention.
_WEIGHTS: dict[str, Any] = {
    "use_safetensors": True,
    "use_kernels": False,
    "attn_implementation": None,
}


@dataclass(frozen=True)
class Model:
    embed: Callable[[list[Any]], torch.Tensor]  # Texts or Pillow's images to [examples, features].
    # Which embedding it is, for the id. The usual ones have no name: a pooled output, or a mean.
    definition: str = ""
    tokenizer: Any = None


def load(files: EncoderFiles, folder: Path, kind: str) -> Model:
    """`folder` holds the files that are used, and no others."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if STAGES in files.used:
        return _stages(files, folder, device)
    config = transformers.AutoConfig.from_pretrained(folder, **_SAFELY)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder would hide patches at random.
        config.mask_ratio = 0.0
    if getattr(config, "model_args", None):  # timm saves its head's size, which transformers sets.
        config.model_args.pop("num_classes", None)
    loader: Any = transformers.AutoModel
    if (saved := (config.architectures or [""])[0]).endswith("WithProjection"):  # Half of a CLIP.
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


def _stages(files: EncoderFiles, folder: Path, device: str) -> Model:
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
    return Model(
        lambda examples: model.encode(examples, convert_to_tensor=True, show_progress_bar=False),
        "" if only_a_mean else f"the stages of {files.revision}",
        model.tokenizer if isinstance(model[0], Transformer) else None,
    )


def _texts(network: Any, folder: Path) -> Model:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
    stated = tokenizer.model_max_length < transformers.tokenization_utils_base.LARGE_INTEGER
    length = tokenizer.model_max_length if stated else USUAL_LENGTH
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
        return Model(features, "text features", tokenizer)
    return Model(mean, "", tokenizer)


def _images(network: Any, folder: Path, pools: bool) -> Model:
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **_SAFELY)

    def outputs(images: list[Any]) -> Any:
        given = processor(images=images, return_tensors="pt").to(network.device)
        return getattr(network, "get_image_features", network)(**given)

    def mean(images: list[Any]) -> torch.Tensor:
        hidden = outputs(images).last_hidden_state
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)

    offered = outputs([Image.new("RGB", (224, 224))])
    if "image_embeds" in offered:
        return Model(lambda images: outputs(images).image_embeds, "image features")
    if pools and "pooler_output" in offered:
        return Model(lambda images: outputs(images).pooler_output)
    has_token = any(name.endswith("cls_token") for name, _ in network.named_parameters())
    if has_token and offered.last_hidden_state.ndim == 3:
        return Model(lambda images: outputs(images).last_hidden_state[:, 0], "class token")
    return Model(mean)
