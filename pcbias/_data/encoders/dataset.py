"""A dataset whose inputs are embeddings. They are computed when first needed, and cached."""

import functools
import hashlib
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pcbias._base.words import clock
from pcbias._data.dataset import Dataset, first_indices
from pcbias._data.encoders.cache import Cache
from pcbias._data.encoders.originals import Originals

if TYPE_CHECKING:
    from pcbias._data.encoders.model import Encoder

_BATCH = 16
_SAMPLE = 6  # Examples that the encoder is checked on.
_SAY_EVERY = 15.0  # Seconds.


class EncodedDataset(Dataset):
    _originals: Originals

    def __init__(
        self,
        name: str,
        originals: Originals,
        y_train: np.ndarray,
        y_test: np.ndarray,
        classes: tuple[str, ...],
        names: Mapping[str, Sequence[str]],
        notes: tuple[str, ...],
        summary: tuple[str, ...],
    ) -> None:
        vars(self).update(y_train=y_train, y_test=y_test, classes=classes, names=names, notes=notes)
        short = originals.encoder.name.rstrip("/").rpartition("/")[2]
        vars(self).update(name=f"{name} through {short}", summary=summary, _originals=originals)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in ("x_train", "x_test"):
            raise AttributeError(name)
        self.complete(lambda _: None)
        return vars(self)[name]

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """Embedding one example shows how wide the model is."""
        return self._embeddings(1, lambda _: None).shape[1], 1, 1

    @functools.cached_property
    def id(self) -> str:
        """Of the originals and the model, since embeddings round differently on each machine."""
        digest = hashlib.sha256(self._originals.encoder.network_revision.encode())
        digest.update(self._definition + b"".join(self._originals.keys))
        for labels in (self.y_train, self.y_test):
            digest.update(repr(labels.shape).encode() + labels.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """From the originals, so that nothing is embedded."""
        return first_indices(self._originals.keys)

    @property
    def one_scale(self) -> bool:
        return True

    @property
    def pictures(self) -> tuple[np.ndarray, np.ndarray] | None:
        small, n = self._originals.thumbnails, len(self.y_train)
        return None if small is None else (small[:n], small[n:])

    @property
    def texts(self) -> Sequence[str] | None:
        return self._originals.texts

    def complete(self, say: Callable[[str], object]) -> None:
        if "x_train" not in vars(self):
            x, n = (
                self._embeddings(len(self._originals.keys), say)[:, :, None, None],
                len(self.y_train),
            )
            vars(self).update(x_train=x[:n], x_test=x[n:])
            vars(self).pop("_encoder", None)

    @functools.cached_property
    def _encoder(self) -> "Encoder":
        from pcbias._data.encoders.model import Encoder  # It takes seconds to import.

        encoder = Encoder(self._originals.encoder, self._originals.kind)
        encoder.check(self._sample())
        return encoder

    @functools.cached_property
    def _cache(self) -> Cache:
        return Cache(self._originals.encoder.revision)

    @functools.cached_property
    def _definition(self) -> bytes:
        """It is cached, so that a run on known examples needn't load the model."""
        key = b"definition" + hashlib.sha256(b"".join(self._originals.keys)).digest()
        if (found := self._cache.get([key]).get(key)) is None:
            found = self._encoder.definition(self._sample(), self.texts or ()).encode()
            self._cache.put({key: found})
        return found

    def _sample(self) -> list[object]:
        """Texts go from the shortest to the longest, so the first is padded most."""
        places = self._batched(range(len(self._originals.keys)))
        chosen = np.unique(np.linspace(0, len(places) - 1, _SAMPLE, dtype=int))
        return list(self._originals.fetch(places[chosen]))

    def _batched(self, places: Iterable[int]) -> np.ndarray:
        """Texts of a length go together, since a batch is padded."""
        texts = self.texts
        return np.array(sorted(places, key=lambda i: len(texts[i]) if texts else i), int)

    def _embeddings(self, count: int, say: Callable[[str], object]) -> np.ndarray:
        """Of the first so many. Each batch is saved as it is made, so a kill loses only one."""
        keys = self._originals.keys[:count]
        found = self._cache.get(keys)
        lacking = self._batched({key: i for i, key in enumerate(keys) if key not in found}.values())
        if len(lacking):
            say(f"Embedding {len(lacking):,} examples with {self._originals.encoder.name}...")
        examples = self._originals.fetch(lacking)
        started = said = time.monotonic()
        for done in range(0, len(lacking), _BATCH):
            if done and (now := time.monotonic()) - said > _SAY_EVERY:
                left, said = (now - started) * (len(lacking) - done) / done, now
                say(f"{done / len(lacking):4.0%}  {done:,} examples, about {clock(left)} left")
            vectors = self._encoder(list(itertools.islice(examples, _BATCH))).astype("<f4")
            own = (keys[i] for i in lacking[done : done + _BATCH])
            new = dict(zip(own, map(np.ndarray.tobytes, vectors), strict=True))
            self._cache.put(new)
            found |= new
        return np.stack([np.frombuffer(found[key], "<f4") for key in keys])
