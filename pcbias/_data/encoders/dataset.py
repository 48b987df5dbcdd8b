"""A dataset whose inputs are embeddings. They are computed when first needed, and cached."""

import contextlib
import functools
import hashlib
import itertools
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pcbias._base.defaults import cache_folder
from pcbias._base.errors import Error
from pcbias._base.words import clock
from pcbias._data.dataset import Dataset
from pcbias._data.encoders.originals import Originals

_BATCH = 16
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
        """Embedding one example shows that the model works, and how wide it is."""
        return self._embeddings(1, lambda _: None).shape[1], 1, 1

    @functools.cached_property
    def id(self) -> str:
        """Of the originals and the model, since embeddings round differently on each machine."""
        digest = hashlib.sha256(self._originals.encoder.revision.encode())
        digest.update(b"".join(self._originals.keys))
        for labels in (self.y_train, self.y_test):
            digest.update(repr(labels.shape).encode() + labels.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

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
    def _encoder(self) -> Callable[[Sequence[Any]], np.ndarray]:
        from pcbias._data.encoders.model import Encoder  # It takes seconds to import.

        return Encoder(self._originals.encoder, self._originals.kind)

    def _embeddings(self, count: int, say: Callable[[str], object]) -> np.ndarray:
        """Of the first so many. Each batch is saved as it is made, so a kill loses only one."""
        keys = self._originals.keys[:count]
        with self._cache() as cache:
            select = "SELECT vector FROM embeddings WHERE key = ?"
            found = {
                key: row[0] for key in keys if (row := cache.execute(select, [key]).fetchone())
            }
            lacking = sorted({key: i for i, key in enumerate(keys) if key not in found}.values())
            if lacking:
                say(f"Embedding {len(lacking):,} examples with {self._originals.encoder.name}...")
            if texts := self.texts:  # Texts of a length go together, since a batch is padded.
                lacking.sort(key=lambda i: len(texts[i]))
            examples = self._originals.fetch(np.array(lacking, int))
            started = said = time.monotonic()
            for done in range(0, len(lacking), _BATCH):
                if done and (now := time.monotonic()) - said > _SAY_EVERY:
                    left, said = (now - started) * (len(lacking) - done) / done, now
                    say(f"{done / len(lacking):4.0%}  {done:,} examples, about {clock(left)} left")
                vectors = self._encoder(list(itertools.islice(examples, _BATCH))).astype("<f4")
                own = (keys[i] for i in lacking[done : done + _BATCH])
                new = dict(zip(own, map(np.ndarray.tobytes, vectors), strict=True))
                with cache:
                    cache.executemany("REPLACE INTO embeddings VALUES (?, ?)", new.items())
                found |= new
        return np.stack([np.frombuffer(found[key], "<f4") for key in keys])

    @contextlib.contextmanager
    def _cache(self) -> Iterator[sqlite3.Connection]:
        path = cache_folder() / "embeddings" / f"{self._originals.encoder.revision}.db"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(path, timeout=60)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS embeddings (key PRIMARY KEY, vector)")
                yield cache
        except (sqlite3.Error, OSError) as error:
            raise Error(
                f"Can't keep embeddings in {path}: {error}. Delete that file if it is damaged, or "
                "name another folder with $PCBIAS_CACHE."
            ) from error
