"""Finds an encoder's files. Only its settings, vocabulary and safetensors are fetched or read."""

import fnmatch
import functools
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcbias._base.errors import InputError, first_line

IMAGES, TEXT = "images", "text"
STAGES = "modules.json"  # The list of a sentence-transformers model's stages.
_STAGE_FOLDERS = "*[0-9]_*"  # Such as 1_Pooling.

_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors-*"]
_VOCABULARY = ["*token*.json", "vocab.*", "*.model", "*.spm"]
_NETWORK = [*_WEIGHTS, *_VOCABULARY, "merges.txt", "bpe.codes", "*config.json", "*.index.json"]
_USED = [*_NETWORK, STAGES, "config_sentence_transformers.json", "*.jinja"]
_LIBRARIES = ("transformers", "sentence_transformers", "sentencepiece", "timm")


@dataclass(frozen=True)
class EncoderFiles:
    name: str
    folder: Path
    used: tuple[str, ...]  # Paths inside the folder, in order.

    @property
    def takes(self) -> list[str]:
        timm = "pretrained_cfg" in self.settings("config.json")  # It holds the preprocessing.
        found = {
            IMAGES: timm or _matching(self.used, ["*processor_config.json"]),
            TEXT: _matching(self.used, _VOCABULARY),
        }
        return [kind for kind, signs in found.items() if signs]

    @property
    def revision(self) -> str:
        """A hash of the files, so that a folder and a download of one model are one encoder."""
        return self._hash(self.used)

    @property
    def network_revision(self) -> str:
        """A hash of the network's files, without the stages that sentence-transformers adds."""
        return self._hash(name for name in _matching(self.used, _NETWORK) if "/" not in name)

    def settings(self, name: str) -> dict[str, Any]:
        """The content of a JSON file, which is empty if the model has no such file."""
        try:
            return dict(json.loads((self.folder / name).read_bytes())) if name in self.used else {}
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"Can't read {self.folder / name}: {first_line(error)}. Replace that file."
            ) from error

    def _hash(self, names: Iterable[str]) -> str:
        return hashlib.sha256(b"".join(self._digests[name] for name in names)).hexdigest()[:16]

    @functools.cached_property
    def _digests(self) -> dict[str, bytes]:
        digests = {}
        for name in self.used:
            with (self.folder / name).open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").digest()
        return digests


def at_hand(name: str) -> bool:
    return _on_disk(name) is not None


def find(name: str) -> EncoderFiles:
    files = _on_disk(name) or _download(name)
    if not _matching(files.used, ["config.json", STAGES]):
        raise InputError(f"The encoder {name} has no config.json. Give a Hugging Face model.")
    if not _matching(files.used, _WEIGHTS):
        raise InputError(
            f"The encoder {name} has no model.safetensors. Other formats can run code, so they "
            "aren't loaded. Choose another model, or save this one again with save_pretrained."
        )
    shards = files.settings("model.safetensors.index.json").get("weight_map", {}).values()
    if "model.safetensors" not in files.used and (absent := set(shards) - set(files.used)):
        raise InputError(f"The encoder {name} lacks {min(absent)}. Copy the whole model again.")
    if not files.takes:
        raise InputError(
            f"The encoder {name} has no tokenizer or image processor. Save the model's own into "
            "its folder, with save_pretrained."
        )
    return files


def _on_disk(name: str) -> EncoderFiles | None:
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise InputError(
            "--encoder needs the extra named encoders. In your clone of pcbias, run: "
            "pip install '.[encoders]'"
        )
    if (path := Path(name).expanduser()).is_dir():
        there = [*path.iterdir(), *path.glob(f"{_STAGE_FOLDERS}/**/*")]
        names = [each.relative_to(path).as_posix() for each in there if each.is_file()]
        return EncoderFiles(name, path.absolute(), _used(names))
    if path.exists() or name.startswith((".", "~", os.sep)) or name.count("/") > 1:
        raise InputError(f"The encoder {name} isn't a folder. Give one that holds config.json.")
    return _in_hub_cache(name)


def _in_hub_cache(name: str) -> EncoderFiles | None:
    """Only the repository's own list of files can tell a whole download from a part of one."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        used = _used([file.path for file in hub.get_cached_repo_tree(name)])
        folder = hub.snapshot_download(name, allow_patterns=list(used), local_files_only=True)
    except (errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError, ValueError):
        return None  # If the name isn't valid, the download will say so.
    return EncoderFiles(name, Path(folder), used)


def _download(name: str) -> EncoderFiles:
    import huggingface_hub as hub

    try:
        used = _used(hub.HfApi().list_repo_files(name))
        folder = hub.snapshot_download(name, allow_patterns=list(used))
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise InputError(
            f"The encoder {name} is no folder here, isn't known to be whole in Hugging Face's "
            f"cache, and couldn't be downloaded ({first_line(error)}). Check its name, your "
            "access to it and the network, or give a folder that holds it."
        ) from error
    return EncoderFiles(name, Path(folder), used)


def _used(names: list[str]) -> tuple[str, ...]:
    """Other subfolders hold exports and checkpoints, which aren't part of the model."""
    stages = fnmatch.filter(names, f"{_STAGE_FOLDERS}/*") if STAGES in names else []
    return tuple(
        sorted(name for name in _matching(names, _USED) if "/" not in name or name in stages)
    )


def _matching(names: Iterable[str], patterns: list[str]) -> list[str]:
    return [name for name in names if any(Path(name).match(each) for each in patterns)]
