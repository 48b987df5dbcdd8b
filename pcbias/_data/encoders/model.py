"""Runs an encoder, checks it on a few examples, and explains its failures."""

import contextlib
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from pcbias._base.errors import InputError, first_line
from pcbias._data.encoders import libraries
from pcbias._data.encoders.files import TEXT, EncoderFiles

_ROUNDING = 1e-5  # Of an embedding's largest feature.
_NEGLIGIBLE = (
    0.01  # Of the gap between two examples' embeddings. GPUs round to about a tenth of it.
)


class Encoder:
    def __init__(self, files: EncoderFiles, kind: str) -> None:
        self._files, self._text = files, kind == TEXT
        # The libraries see only the files that the id covers, so no pickle and no code.
        with tempfile.TemporaryDirectory() as folder, self._explained("loaded", folder):
            for name in files.used:
                (link := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(files.folder / name)
            self._model = libraries.load(files, Path(folder), kind)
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
        """An example has one embedding, and it depends on the example."""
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
        """What makes these examples' embeddings other than the usual ones, which an id omits."""
        if self._model.definition or not self._text:
            return self._model.definition
        tokenizer, found = self._model.tokenizer, []
        stated = self._files.settings("tokenizer_config.json").get("model_max_length")
        usual = min(stated or libraries.USUAL_LENGTH, libraries.USUAL_LENGTH)
        if (own := tokenizer.model_max_length) != usual:
            lengths = (len(tokenizer.encode(text, verbose=False)) for text in texts)
            if any(length > min(own, usual) for length in lengths):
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
