"""Finds an encoder's files. Only its settings, vocabulary and safetensors are ever fetched."""

import fnmatch
import functools
import hashlib
import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path

from pcbias._base.errors import InputError, first_line

IMAGES, TEXT = "images", "text"
_WEIGHTS = ["model.safetensors", "model-*.safetensors"]
_USED = ["*config.json", "*token*.json", "vocab.*", "merges.txt", "*.model", "*.index.json"]
_SIGNS = {IMAGES: ("preprocessor_config.json",), TEXT: ("tokenizer.json", "tokenizer_config.json")}


@dataclass(frozen=True)
class EncoderFiles:
    name: str
    folder: Path

    @property
    def takes(self) -> list[str]:
        there = {path.name for path in self.folder.iterdir()}
        return [kind for kind, signs in _SIGNS.items() if there.intersection(signs)]

    @functools.cached_property
    def revision(self) -> str:
        """A hash of the files, so that a folder and a download of one model are one encoder."""
        digest = hashlib.sha256()
        for path in _matching(self.folder, _WEIGHTS + _USED):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]


def at_hand(name: str) -> bool:
    return _on_disk(name) is not None


def find(name: str) -> EncoderFiles:
    folder = _on_disk(name) or _download(name)
    if not (folder / "config.json").exists():
        raise InputError(f"The encoder {name} has no config.json. Give a Hugging Face model.")
    if not _matching(folder, _WEIGHTS):
        raise InputError(
            f"The encoder {name} has no model.safetensors. Other formats can run code, so they "
            "aren't loaded. Choose another model, or save this one again with save_pretrained."
        )
    return EncoderFiles(name, folder)


def _on_disk(name: str) -> Path | None:
    if importlib.util.find_spec("transformers") is None:
        raise InputError(
            "--encoder needs the extra named encoders. In your clone of pcbias, run: "
            "pip install '.[encoders]'"
        )
    if (path := Path(name).expanduser()).is_dir():
        return path
    if path.exists() or name.startswith((".", "~", os.sep)) or name.count("/") > 1:
        raise InputError(f"The encoder {name} isn't a folder. Give one that holds config.json.")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # Not a valid name, which the download will say.
        return None
    folder = Path(config).parent if isinstance(config, str) else None
    whole = folder and _matching(folder, _WEIGHTS) and EncoderFiles(name, folder).takes
    return folder if whole else None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_WEIGHTS + _USED, ignore_patterns="*/*"))
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise InputError(
            f"The encoder {name} is no folder here, and couldn't be downloaded from Hugging Face "
            f"({first_line(error)}). Check its name, your access to it and the network."
        ) from error


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if path.is_file())
    return [path for path in files if any(fnmatch.fnmatch(path.name, each) for each in patterns)]
