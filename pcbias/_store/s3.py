"""Files on S3, or on a server that speaks its protocol, and the lease that locks them."""

import contextlib
import io
import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from pcbias._base.errors import InputError, first_line
from pcbias._store.files import LOCK, Entry, Files, Overtaken, T, cache_for

_READERS = 16  # Reading a small file is mostly waiting, so many are read at once.
_LARGEST_PUT = 5 * 10**9  # Bytes that S3 takes in one request.
_ERRORS: dict[int, type[Exception]] = {
    403: PermissionError,
    404: FileNotFoundError,
    409: Overtaken,  # Two conditional writes met.
    412: Overtaken,
    416: EOFError,  # The end of an empty file was asked for.
}
_EXPIRY = 30.0  # Seconds after which a lease that isn't renewed can be taken over.
_RENEWALS = 6  # In that time.
_LONGEST_PAUSE = 0.5  # Seconds between two looks at a lock that is held.

Version = str | None  # A file's ETag, or None if the file is absent.


class Lease:
    """A lock between machines, made of one file that is replaced only if it hasn't changed.

    An empty file is a free lock. The holder keeps changing the file, so a file that stays the same
    belongs to a holder that has died, and is taken over. No two machines' clocks are compared.

    `look` gives the file and its version. `swap` replaces that version, or raises Overtaken.
    """

    def __init__(
        self, look: Callable[[], tuple[bytes, Version]], swap: Callable[[bytes, Version], str]
    ) -> None:
        self._look, self._swap = look, swap
        self._token, self._renewals = secrets.token_hex(8), 0
        self._version: Version = None
        self._renewed = 0.0  # By the wall clock, which goes on while a laptop sleeps.
        self._renewing = threading.Lock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(_EXPIRY / _RENEWALS):
                with contextlib.suppress(OSError):  # `confirm` raises it before the next write.
                    self._renew()

        keeper = threading.Thread(target=keep, daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()
            with contextlib.suppress(OSError):  # It expires.
                self._swap(b"", self._version)

    def confirm(self) -> None:
        """Raises Overtaken if this process stalled for so long that another took the lock."""
        if not 0 <= time.time() - self._renewed < _EXPIRY / 2:
            self._renew()

    def _acquire(self) -> None:
        since = time.monotonic()
        while True:
            asked = time.monotonic()
            holder, version = self._look()
            if version != self._version:
                self._version, since = version, time.monotonic()
            if not holder or asked - since > _EXPIRY:
                with contextlib.suppress(Overtaken):
                    return self._renew()
            time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE))  # Users seed `random`.

    def _renew(self) -> None:
        with self._renewing:
            started = time.time()
            self._version = self._swap(f"{self._token} {self._renewals}".encode(), self._version)
            self._renewals, self._renewed = self._renewals + 1, started


@dataclass
class _Hold:
    """One holding of the lock, with the version of each file that was read or written in it."""

    lease: Lease
    versions: dict[str, Version] = field(default_factory=dict)


class Bucket(Files):
    """Credentials and the region come from the AWS SDK's usual places.

    The lock is a lease. Its holder replaces a file only in the version that it read, so one that
    stalls and loses the lease can't undo the next holder's work.
    """

    def __init__(self, uri: str) -> None:
        path = uri.removeprefix("s3://").strip("/")
        self._bucket, _, self._folder = f"{path}/".partition("/")
        if not self._bucket or any(character in uri for character in "?@"):
            raise InputError(
                "Give an S3 store as s3://BUCKET/FOLDER. Credentials and other options go in the "
                "environment: AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL."
            )
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        cache = cache_for(path, endpoint)
        super().__init__(f"s3://{path}", cache, cache)
        self._hold: _Hold | None = None
        try:
            session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
            config = Config(
                signature_version=None if session.get_credentials() else UNSIGNED,  # Public data.
                max_pool_connections=2 * _READERS,
                connect_timeout=10,
                retries={"mode": "standard"},
                request_checksum_calculation="when_required",  # Other servers may refuse them.
            )
            self._s3 = session.client("s3", config=config)
            self._s3.list_objects_v2(Bucket=self._bucket, Prefix=self._folder, MaxKeys=1)
        except (BotoCoreError, ClientError, ValueError) as error:
            raise InputError(
                f"Can't reach {self.where()}: {first_line(error)}. "
                "Check the bucket's name and region, your AWS credentials and the network."
            ) from error

    def exists(self, name: str) -> bool:
        folder, _, last = name.rpartition("/")
        return not {last, f"{last}/"}.isdisjoint(self.sizes(folder, last))

    def entries(self, folder: str, prefix: str | tuple[str, ...] = "") -> dict[str, Entry]:
        start, found = self._folder + f"{folder}/".lstrip("/"), dict[str, Entry]()
        prefixes = [prefix] if isinstance(prefix, str) else prefix
        common = start + (prefixes[0] if len(prefixes) == 1 else "")
        with _as_os_errors():
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=common, Delimiter="/"):
                found |= {f["Key"]: Entry(f["Size"], f["ETag"]) for f in page.get("Contents", ())}
                found |= {each["Prefix"]: Entry(0, "") for each in page.get("CommonPrefixes", ())}
        names = {key.removeprefix(start): entry for key, entry in found.items()}
        # Some tools mark a folder with an empty file of its name.
        return {name: entry for name, entry in names.items() if name and name.startswith(prefix)}

    def modified(self, name: str) -> int:
        with _as_os_errors():
            when = self._s3.head_object(**self._address(name))["LastModified"]
        return int(when.timestamp() * 1e9)

    def read(self, name: str) -> bytes:
        versions = self._hold.versions if self._hold else {}
        content, version = self._look(name)
        versions.setdefault(name, version)
        if version is None:
            raise FileNotFoundError(f"{self.where(name)} doesn't exist")
        return content

    def delete(self, name: str) -> None:
        versions = self._confirmed()
        if name in versions and versions[name] is None:
            return
        condition = {"IfMatch": versions[name]} if name in versions else {}
        with contextlib.suppress(FileNotFoundError), _as_os_errors():
            self._s3.delete_object(**self._address(name), **condition)
        versions[name] = None

    def each(self, read: Callable[[str], T], names: Iterable[str]) -> Iterable[T]:
        with ThreadPoolExecutor(_READERS) as pool:
            return list(pool.map(read, names))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked(), contextlib.ExitStack() as stack:
            if self._hold is None:
                lease = Lease(partial(self._look, LOCK), partial(self._swap, LOCK))
                with self._writing(LOCK):
                    stack.enter_context(lease.held())
                stack.callback(setattr, self, "_hold", None)
                self._hold = _Hold(lease)
            yield

    def _ending(self, name: str, length: int) -> bytes:
        with contextlib.suppress(EOFError), _as_os_errors():
            found = self._s3.get_object(**self._address(name), Range=f"bytes=-{length}")
            return found["Body"].read()
        return b""

    def _replace(self, name: str, content: bytes) -> None:
        versions = self._confirmed()
        if name in versions and len(content) <= _LARGEST_PUT:
            versions[name] = self._swap(name, content, versions[name])
            return
        versions.pop(name, None)
        with _as_os_errors():
            self._s3.upload_fileobj(io.BytesIO(content), **self._address(name))

    def _confirmed(self) -> dict[str, Version]:
        """Check that the lease is still held, and return the versions of files read under it."""
        if not (self._lock.is_locked and self._hold):
            return {}
        self._hold.lease.confirm()
        return self._hold.versions

    def _look(self, name: str) -> tuple[bytes, Version]:
        with contextlib.suppress(FileNotFoundError), _as_os_errors():
            found = self._s3.get_object(**self._address(name))
            return found["Body"].read(), found["ETag"]
        return b"", None

    def _swap(self, name: str, content: bytes, version: Version) -> str:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with contextlib.suppress(Overtaken, FileNotFoundError), _as_os_errors():
            return self._s3.put_object(**self._address(name), Body=content, **condition)["ETag"]
        # A request whose answer was lost is sent again, and is then refused for its own change.
        found, version = self._look(name)
        if version is None or found != content:
            raise Overtaken("another machine has taken over the store's lock")
        return version

    def _address(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._folder + name}


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """So that callers handle a bucket's faults as they do a folder's."""
    try:
        yield
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise _ERRORS.get(status, OSError)(first_line(error)) from error
    except BotoCoreError as error:
        raise OSError(first_line(error)) from error
