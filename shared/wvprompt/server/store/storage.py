"""Large files, in a local folder or in S3. Keys look like `datasets/ID/archive`."""

import io
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

import httpx
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from wvprompt.errors import InvalidInputError, NotFoundError, OutageError
from wvprompt.files import PARTIAL, replacing, reporting_full_disk, scratch, sweep
from wvprompt.proxies import is_local
from wvprompt.server.settings import ServiceSettings

_CHUNK = 8 << 20
_DISK = "The service's disk"  # Errors reach clients, so they must name no path.
_S3_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_url",
    "proxy_ca_certificate",
    "proxy_excludes",
)
STALL = timedelta(seconds=30)


class Storage(ABC):
    @abstractmethod
    def put(self, key: str, content: bytes | IO[bytes]) -> None:
        """Store all of `content`, or nothing. A file is read from its current position."""

    @abstractmethod
    def local(self, key: str) -> AbstractContextManager[Path]:
        """Yield a local path from which the file can be read during the block."""

    @abstractmethod
    def keys(self, folder: str = "") -> list[str]: ...

    @abstractmethod
    def has(self, key: str) -> bool: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a file, or a folder with all that is in it. A missing one is no error."""

    def get(self, key: str) -> bytes:
        with self.local(key) as path:
            return path.read_bytes()


class FolderStorage(Storage):
    def __init__(self, root: Path) -> None:
        self._root = root
        sweep(root)

    def put(self, key: str, content: bytes | IO[bytes]) -> None:
        with replacing(self._path(key), _DISK) as file:
            shutil.copyfileobj(_as_file(content), file)

    @contextmanager
    def local(self, key: str) -> Iterator[Path]:
        path = self._path(key)
        if not path.is_file():
            raise _missing(key)
        yield path

    def keys(self, folder: str = "") -> list[str]:
        return sorted(
            path.relative_to(self._root).as_posix()
            for path in (self._root / folder).rglob("*")
            if path.is_file() and not path.name.startswith(PARTIAL)
        )

    def has(self, key: str) -> bool:
        return self._path(key).is_file()

    def delete(self, key: str) -> None:
        path = self._path(key)
        with suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _path(self, key: str) -> Path:
        # On Windows, a backslash or a colon could lead out of the folder.
        if any(part in ("", ".", "..") or {*"\\:"} & {*part} for part in key.split("/")):
            raise InvalidInputError(f"{key!r} is not a storage key.")
        return self._root / key


class S3Storage(Storage):
    """Credentials, region and endpoint come from the usual `AWS_*` variables."""

    def __init__(self, url: str, scratch_folder: Path) -> None:
        self._scratch_folder = scratch_folder
        # A download may take any time while bytes keep coming. obstore cannot see an upload's
        # progress, so each request of an upload has a fixed timeout.
        self._store = _connect(url, timeout=timedelta(days=7), read_timeout=STALL)
        self._uploads = _connect(url, timeout=timedelta(minutes=10))

    def put(self, key: str, content: bytes | IO[bytes]) -> None:
        file = _as_file(content)
        head = file.read(_CHUNK)
        with _s3_errors():
            if len(head) < _CHUNK:
                self._uploads.put(key, head)
            else:
                self._uploads.put(key, _chunks(head, file), chunk_size=_CHUNK, max_concurrency=4)

    @contextmanager
    def local(self, key: str) -> Iterator[Path]:
        with ExitStack() as held:
            # Blame this disk only during the download. A caller such as a backup may fill another.
            with reporting_full_disk(_DISK):
                file, path = held.enter_context(scratch(self._scratch_folder))
                with file, _s3_errors(key):
                    file.writelines(self._store.get(key).stream())
            yield path

    def keys(self, folder: str = "") -> list[str]:
        with _s3_errors():
            return sorted(item["path"] for item in self._store.list(folder or None).collect())

    def has(self, key: str) -> bool:
        with suppress(NotFoundError), _s3_errors(key):
            self._store.head(key)
            return True
        return False

    def delete(self, key: str) -> None:
        with _s3_errors():
            self._store.delete([*self.keys(key), key])


@contextmanager
def _s3_errors(key: str | None = None) -> Iterator[None]:
    """Translate obstore's errors. Without a `key`, "not found" means that the bucket is missing."""
    try:
        yield
    except FileNotFoundError as error:
        if key:
            raise _missing(key) from error
        raise OutageError("The service's S3 bucket does not exist.") from error
    except (PermissionDeniedError, UnauthenticatedError) as error:
        raise OutageError("The service's S3 storage refuses its credentials.") from error
    except BaseError as error:
        raise OutageError("The service cannot use its S3 storage. Try again soon.") from error


def _connect(url: str, **timeouts: timedelta) -> S3Store:
    # Given any option for its connections, obstore reads none of them from the environment.
    options: Any = {
        name: value for name in _S3_OPTIONS if (value := os.environ.get(f"AWS_{name.upper()}"))
    }
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
    if endpoint and is_local(httpx.URL(endpoint).host):
        # obstore ignores HTTP_PROXY only if it is given a proxy, so give one that no host uses.
        options |= {"proxy_url": endpoint, "proxy_excludes": "*,0.0.0.0/0,::/0"}
    return S3Store.from_url(
        url,
        client_options=options | timeouts,
        retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=20)},
    )


def open_storage(settings: ServiceSettings) -> Storage:
    """Open the configured storage. Each service has a subfolder, so they can share a bucket."""
    url = settings.storage_url
    if url is None:
        return FolderStorage(settings.folder / "files")
    if url.startswith("s3://"):
        return S3Storage(f"{url.rstrip('/')}/{settings.service}", settings.scratch_folder)
    if url.startswith("file://"):
        return FolderStorage(Path(url.removeprefix("file://")) / settings.service)
    raise InvalidInputError("WVPROMPT_STORAGE_URL must start with s3:// or file://.")


def _as_file(content: bytes | IO[bytes]) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content


def _chunks(chunk: bytes, file: IO[bytes]) -> Iterator[bytes]:
    while chunk:
        yield chunk
        chunk = file.read(_CHUNK)


def _missing(key: str) -> NotFoundError:
    return NotFoundError(f"The stored file {key} is gone.")
