"""A dataset whose inputs are embeddings. They are computed when first needed, and cached."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pcbias._base.environment import cache_folder
from pcbias._base.errors import Error
from pcbias._base.words import clock
from pcbias._data.dataset import Dataset, Draw, Embed, first_indices
from pcbias._data.encoders.originals import Originals

if TYPE_CHECKING:
    from pcbias._data.encoders.model import Encoder

T = TypeVar("T")

_BATCH = 16
_SAMPLE = 6  # Examples that the encoder is checked on.
_SAY_EVERY = 15.0  # Seconds.
# Trouble with the disk or another process, which is no reason to discard the file.
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR")


class Cache:
    """What an encoder has computed on this machine. A damaged entry reads as absent."""

    def __init__(self, revision: str) -> None:
        self._path = cache_folder() / "embeddings" / f"{revision}.sqlite"

    def get(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        select = "SELECT CAST(value AS BLOB), CAST(checksum AS INTEGER) FROM kept WHERE key = ?"
        wanted = set(keys)
        return self._transact(
            lambda database: {
                key: value
                for key in wanted
                for value, checksum in database.execute(select, [key])
                if value is not None and zlib.crc32(key + value) == checksum
            }
        )

    def put(self, values: Mapping[bytes, bytes]) -> None:
        rows = [(key, value, zlib.crc32(key + value)) for key, value in values.items()]
        self._transact(
            lambda database: database.executemany("REPLACE INTO kept VALUES (?, ?, ?)", rows)
        )

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            try:
                return self._attempt(work)
            except (sqlite3.DatabaseError, UnicodeError) as error:
                if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                    raise
                self._path.unlink(missing_ok=True)
                return self._attempt(work)
        except (sqlite3.Error, OSError) as error:
            raise Error(
                f"Can't keep embeddings in {self._path}: {error}. Make room or grant access, or "
                "name another folder with $PCBIAS_CACHE."
            ) from error

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS kept (key PRIMARY KEY, value, checksum)")
            return work(database)


class EncodedDataset(Dataset):
    """`x_train` and `x_test` are set by `complete`, which their first use calls."""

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
        groups: Sequence[str | None] | None = None,
        draw: Draw | None = None,
    ) -> None:
        vars(self).update(groups=groups, draw=draw)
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
        """A hash of the originals and the model. Embeddings round differently on each machine."""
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

    def __getstate__(self) -> dict[str, object]:
        """For a worker, once it is complete."""
        state = vars(self) | {k: getattr(self, k) for k in ("x_train", "x_test", "id", "shape")}
        state["_originals"] = dataclasses.replace(self._originals, fetch=iter)
        return {key: value for key, value in state.items() if key not in ("_encoder", "_cache")}

    def complete(self, say: Callable[[str], object], elsewhere: Embed | None = None) -> None:
        if "x_train" not in vars(self):
            x = self._embeddings(len(self._originals.keys), say, elsewhere)[:, :, None, None]
            n = len(self.y_train)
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
        """Examples to check the encoder on. The first text is the shortest, so it is padded."""
        places = self._batched(range(len(self._originals.keys)))
        chosen = np.unique(np.linspace(0, len(places) - 1, _SAMPLE, dtype=int))
        return list(self._originals.fetch(places[chosen]))

    def _batched(self, places: Iterable[int]) -> np.ndarray:
        """The order to embed in. Texts are sorted by length, so batches need little padding."""
        texts = self.texts
        return np.array(sorted(places, key=lambda i: len(texts[i]) if texts else i), int)

    def _embeddings(
        self, count: int, say: Callable[[str], object], elsewhere: Embed | None = None
    ) -> np.ndarray:
        """Those of the first `count` examples. Each batch is cached as soon as it is made."""
        keys = self._originals.keys[:count]
        found = self._cache.get(keys)
        lacking = self._batched({key: i for i, key in enumerate(keys) if key not in found}.values())
        if len(lacking):
            say(f"Embedding {len(lacking):,} examples with {self._originals.encoder.name}...")
        originals, starts = self._originals, range(0, len(lacking), _BATCH)
        examples = originals.fetch(lacking)
        batches = (list(itertools.islice(examples, _BATCH)) for _ in starts)
        embedded: Iterable[np.ndarray] = (self._encoder(batch) for batch in batches)
        if elsewhere and starts:
            embedded = elsewhere(originals.encoder, originals.kind, batches, len(starts))
        started = said = time.monotonic()
        for done, vectors in zip(starts, embedded, strict=True):
            if done and (now := time.monotonic()) - said > _SAY_EVERY:
                left, said = (now - started) * (len(lacking) - done) / done, now
                say(f"{done / len(lacking):4.0%}  {done:,} examples, about {clock(left)} left")
            own = (keys[i] for i in lacking[done : done + _BATCH])
            new = dict(zip(own, map(np.ndarray.tobytes, vectors.astype("<f4")), strict=True))
            self._cache.put(new)
            found |= new
        return np.stack([np.frombuffer(found[key], "<f4") for key in keys])
