"""Runs an encoder. This is the only importer of transformers."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from pcbias._base.errors import InputError, first_line
from pcbias._data.encoders.files import TEXT, EncoderFiles

_MOST_TOKENS = 512
_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


class Encoder:
    """Images give the model's pooled output, and texts the mean over their tokens."""

    def __init__(self, files: EncoderFiles, kind: str) -> None:
        self._name, self._text = files.name, kind == TEXT
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        reader: Any = transformers.AutoTokenizer if self._text else transformers.AutoImageProcessor
        with self._explained("loaded"):
            self._reader = reader.from_pretrained(files.folder, **_SAFELY)
            model, loading = transformers.AutoModel.from_pretrained(
                files.folder,
                use_safetensors=True,
                use_kernels=False,  # Those are code from the hub.
                dtype=torch.float32,
                output_loading_info=True,
                **_SAFELY,
            )
        # A weight that the file lacks is drawn at random. A classifier's file often has no pooler.
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise InputError(f"The encoder {self._name} lacks weights, such as {missing[0]}.")
        self._pools = not loading["missing_keys"]
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._model = model.eval().to(self._device)
        if self._text and self._reader.pad_token is None:
            self._reader.pad_token = self._reader.eos_token

    @torch.inference_mode()
    def __call__(self, examples: Sequence[Any]) -> np.ndarray:
        """From texts, or from images as bytes [3, height, width], to [examples, features]."""
        with self._explained("run"):
            found = self._of_texts(examples) if self._text else self._of_images(examples)
        if not found.isfinite().all():
            raise InputError(f"The encoder {self._name} gives NaN or infinity. Choose another.")
        return found.flatten(1).cpu().numpy()

    def _of_images(self, images: Sequence[np.ndarray]) -> torch.Tensor:
        pictures = [Image.fromarray(image.transpose(1, 2, 0)) for image in images]
        given = self._reader(images=pictures, return_tensors="pt").to(self._device)
        output = getattr(self._model, "get_image_features", self._model)(**given)
        if self._pools and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        hidden = output.last_hidden_state
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)

    def _of_texts(self, texts: Sequence[str]) -> torch.Tensor:
        most = min(self._reader.model_max_length, _MOST_TOKENS)
        given = self._reader(
            list(texts), padding=True, truncation=True, max_length=most, return_tensors="pt"
        ).to(self._device)
        hidden = getattr(self._model, "text_model", self._model)(**given).last_hidden_state
        real = given["attention_mask"][..., None]
        return (hidden * real).sum(dim=1) / real.sum(dim=1)

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        logging = transformers.utils.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except Exception as error:
            custom = "trust_remote_code" in str(error)
            cause = "it needs its own code, which is never run" if custom else first_line(error)
            raise InputError(
                f"The encoder {self._name} can't be {verb}: {cause}. Choose another model."
            ) from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()
