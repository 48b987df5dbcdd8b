"""Files on S3, or on a server that speaks its protocol."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from pyarrow import fs

from pcbias._base.errors import InputError, first_line
from pcbias._store.files import Damaged, Files, T, cache_for

_READERS = 16  # Reading a small file is mostly waiting, so many are read at once.


class Bucket(Files):
    """Credentials come from the AWS SDK's usual places. The lock holds on this machine only."""

    def __init__(self, uri: str) -> None:
        self._path = uri.removeprefix("s3://").strip("/")
        bucket = self._path.partition("/")[0]
        if not bucket or any(character in uri for character in "?@"):
            raise InputError(
                "Give an S3 store as s3://BUCKET/FOLDER. Credentials and other options go in the "
                "environment: AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL."
            )
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        cache = cache_for(self._path, endpoint)
        super().__init__(f"s3://{self._path}", cache, cache)
        try:
            self._s3 = fs.S3FileSystem(
                endpoint_override=endpoint,
                region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
                allow_delayed_open=True,  # A small file then takes one request, and not three.
            )
            self._check(bucket)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(
                f"Can't reach {self.where()}: {first_line(error)}. "
                "Check the bucket's name and region, your AWS credentials and the network."
            ) from error

    def _check(self, bucket: str) -> None:
        try:
            found = self._s3.get_file_info(bucket)
        except OSError:  # A policy for one folder refuses questions about the whole bucket.
            self.sizes("")
            return
        if found.type == fs.FileType.NotFound:
            raise FileNotFoundError("there is no such bucket")

    def exists(self, name: str) -> bool:
        return self._s3.get_file_info(f"{self._path}/{name}").type != fs.FileType.NotFound

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        found = self._s3.get_file_info(
            fs.FileSelector(f"{self._path}/{folder}", allow_not_found=True)
        )
        sizes = {info.base_name + "/" * (not info.is_file): info.size or 0 for info in found}
        return {name: size for name, size in sizes.items() if name.startswith(prefix)}

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._s3.delete_file(f"{self._path}/{name}")

    def each(self, read: Callable[[str], T], names: Iterable[str]) -> Iterable[T]:
        with ThreadPoolExecutor(_READERS) as pool:
            return list(pool.map(read, names))

    def is_sound(self, name: str, required: Collection[str] = (), sealed: str = "") -> bool:
        check = super().is_sound
        return check(name, required, sealed) or check(name, required, sealed)  # Twice, as below.

    def read_table(
        self, name: str, columns: list[str] | None = None, required: Collection[str] = ()
    ) -> pa.Table:
        try:
            return super().read_table(name, columns, required)
        except Damaged:
            # A file's size and its bytes come in two requests, and a commit can fall between them.
            return super().read_table(name, columns, required)

    def _open(self, name: str) -> pa.NativeFile:
        return self._s3.open_input_file(f"{self._path}/{name}")

    def _replace(self, name: str, content: bytes) -> None:
        def upload() -> None:
            stream = self._s3.open_output_stream(f"{self._path}/{name}", compression=None)
            stream.write(content)
            stream.close()

        # Closing a stream publishes what it holds, so Ctrl-C must not fall between those lines.
        # Python delivers it to the main thread only.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(upload).result()
