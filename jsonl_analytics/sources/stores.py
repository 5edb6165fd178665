"""Reads and writes objects in S3, Google Cloud Storage and Azure, through fsspec and its drivers.

The drivers find the credentials and the endpoint themselves. Their errors can quote a signed URL, so none
is passed on in its own words.
"""

import io
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

from jsonl_analytics.errors import Error, InputError, OutputError, UsageError

_EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "abfs": "azure",
    "abfss": "azure",
    "az": "azure",
}
# `Path` leaves one of the two slashes. A drive's letter is no scheme.
_URL = re.compile(r"([a-z][a-z0-9+.:-]+)://?(.*)", re.IGNORECASE | re.DOTALL)
_CREDENTIAL = re.compile(r"^[^/]*:.*@|\?(?:.*&)?[\w-]+=")
_LEAST_READ, _MOST_READ_AHEAD = 1 << 17, 8 << 20

_NOT_FOUND = "no such bucket or object"
_DENIED = "the store denied the request; check your credentials and their permissions"
_CAUSES = {
    "NotFound|NoSuch": _NOT_FOUND,
    "Credential|ProfileNotFound": "no usable credentials were found for this store",
    "Permission|Authentication|Forbidden|Unauthorized": _DENIED,
    "FileExpired": "the object changed while it was being read; read it again",
    "Connect|Timeout|Payload|Incomplete|HTTPClient|ServiceRe": (
        "the connection to the store failed or broke off; check the endpoint and the network"
    ),
}
"""The drivers share no exceptions, so an error is told by the names of its classes."""


class StoreError(InputError):
    """The store failed, and may not do so next time. So unlike a bad file, this ends the command."""


@dataclass(frozen=True)
class Address:
    """An address names an object or a prefix in a store, and has those methods of `Path` that we need."""

    scheme: str
    key: str
    """This starts with the bucket."""
    size: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "Address":
        return Address(self.scheme, f"{self.key}/{name}")

    @property
    def bucket(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Address":
        return Address(self.scheme, self.key.rpartition("/")[0])

    def with_name(self, name: str) -> "Address":
        return self.parent / name

    def is_relative_to(self, prefix: "Address") -> bool:
        return f"{self}/".startswith(f"{prefix}/")

    def as_object(self) -> "Address | None":
        """Give the address with its object's size, or None if there is no such object."""
        with self._store() as store:
            try:
                about = store.info(str(self)) if "/" in self.key else {}
            except FileNotFoundError:
                return None
        return Address(self.scheme, self.key, about["size"]) if about.get("type") == "file" else None

    def objects(self) -> list["Address"]:
        """List every object under this prefix, in the order in which a folder would be walked."""
        with self._store() as store:
            return self._listed(store.find(f"{self}/", detail=True))

    def matches(self) -> list["Address"]:
        """List what this glob matches. A prefix has no size."""
        with self._store() as store:
            return self._listed(store.glob(str(self), detail=True), with_prefixes=True)

    def _listed(self, entries: dict[str, Any], with_prefixes: bool = False) -> list["Address"]:
        # Azure's address may have the account after the container, and its listings do not.
        addresses = []
        for path, about in entries.items():
            key = f"{self.bucket}/{path.partition('/')[2]}"
            is_object = about["type"] == "file" and not key.endswith("/")
            if (is_object or with_prefixes) and key != self.key:
                addresses.append(Address(self.scheme, key.rstrip("/"), about["size"] if is_object else None))
        return sorted(addresses, key=lambda address: address.key.split("/"))

    def require_bucket(self) -> None:
        """The listing of a missing bucket only looks empty. Rights to one prefix may not reach the bucket."""
        with self._store() as store, suppress(PermissionError):
            store.info(f"{self.scheme}://{self.bucket}")

    def open(self, mode: str = "rb") -> IO[bytes]:
        if self.size is not None and self.size <= _LEAST_READ:
            return io.BytesIO(self.read_bytes())  # This takes one request, and not two.
        with self._store() as store:
            file = store.open(str(self), mode, cache_type="none")
        return io.BufferedReader(_Ranges(self, file))

    def read_bytes(self) -> bytes:
        with self._store() as store:
            return bytes(store.cat_file(str(self)))

    def upload(self, file: Path) -> None:
        """An object appears whole or not at all."""
        with self._store(OutputError) as store:
            store.put_file(str(file), str(self))

    def remove(self, addresses: Sequence["Address"]) -> None:
        """Remove some objects under this prefix."""
        with self._store(OutputError) as store:
            for address in addresses:
                store.rm_file(str(address))

    @contextmanager
    def _store(self, error_type: type[Error] = StoreError) -> Iterator[Any]:
        for driver in ("s3fs", "gcsfs", "adlfs", "azure"):  # Or Python would print what they log.
            if not logging.getLogger(driver).handlers:
                logging.getLogger(driver).addHandler(logging.NullHandler())
        with self.errors_explained(error_type):
            import fsspec

            # A notebook must see the objects that have come since it last looked.
            store, _ = fsspec.url_to_fs(f"{self.scheme}://{self.bucket}", use_listings_cache=False)
            yield store

    @contextmanager
    def errors_explained(self, error_type: type[Error] = StoreError) -> Iterator[None]:
        try:
            yield
        except ImportError:
            extra = _EXTRAS[self.scheme]
            raise UsageError(
                f'{self}: this needs a driver; in a clone of jsonl-analytics, run pip install ".[{extra}]"'
            ) from None
        except Error:
            raise
        except Exception as error:
            raise error_type(f"{self}: {_cause(error)}") from None


Location = Path | Address


def location(path: str | os.PathLike[str]) -> Location:
    """Give the address that a URL stands for, or else the local path."""
    url = _URL.fullmatch(os.fspath(path))
    if url is None or os.path.lexists(path):
        return Path(path)
    scheme, key = url[1].lower(), url[2].rstrip("/")
    if scheme not in _EXTRAS:
        raise UsageError(f"{scheme}://…: only local paths, s3://, gs:// and abfs:// can be read and written")
    if _CREDENTIAL.search(key):
        raise UsageError(f"{scheme}://…: the address holds a credential; give that in the store's usual way")
    if not key.partition("/")[0] or re.search(r"[*?\[]", key.partition("/")[0]):
        raise UsageError(f"{scheme}://{key}: an address starts with the name of one bucket")
    return Address(scheme, key)


def _cause(error: BaseException) -> str:
    chain = [error, *filter(None, [error.__cause__])]
    names = " ".join(kind.__name__ for link in chain for kind in type(link).__mro__)
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, names):
            return cause
    if re.match(r"Forbidden|.*\b40[13]\b", str(error)):
        return _DENIED
    return f"the store or its driver failed ({type(chain[-1]).__name__}); check its settings"


class _Ranges(io.RawIOBase):
    """This reads an object in ranges, which grow for as long as each follows the one before."""

    def __init__(self, address: Address, file: Any) -> None:
        self._address, self._file = address, file
        self._position, self._start, self._held = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, int(self._file.size))[whence]
        if position < 0:
            raise OSError("a position before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        end = self._start + len(self._held)
        if not self._start <= self._position < end:
            ahead = min(2 * len(self._held), _MOST_READ_AHEAD) if self._position == end else 0
            with self._address.errors_explained():
                self._file.seek(self._position)
                self._held = self._file.read(max(len(buffer), ahead, _LEAST_READ))
            self._start = self._position
        data = memoryview(self._held)[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
