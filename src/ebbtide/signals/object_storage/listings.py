"""Blocking listings of objects, a page at a time, so that a caller can stop early."""

import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.plugins import Extra
from ebbtide.signals._common.aws import AwsClient, AwsSource
from ebbtide.signals.object_storage.glob import Glob

_PAGE = 1000

Entries = Iterator[tuple[str, int] | None]
"""Names and sizes. None marks a step that found nothing, and lets the caller give up there."""

_EXTRA = "object-storage"
_URL_QUERY = re.compile(r"(https?://[^\s?]*)\?\S*")
_NOISE = re.compile(
    r"^Generic \w+ error: |Error performing (?:list request: )?| in \d[^ ]*s\b.*? -"
)
_XML_ERROR = re.compile(r"<Code>([\w.]{1,80})</Code>(?:\s*<Message>([^<\n]{0,300}))?")


class ObjectListing(Protocol):
    def entries(self) -> Entries: ...

    def close(self) -> None: ...


class Directory:
    def __init__(self, path: Path, glob: Glob | None, *, sized: bool) -> None:
        self._path = path
        self._glob = glob
        self._sized = sized

    def entries(self) -> Entries:
        folders = [""]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(self._path / folder) as found:
                    yield from (self._entry(folder + each.name, each, folders) for each in found)
            except OSError as error:
                # A worker may have removed a subfolder. Any other failure would undercount.
                is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
                if not (folder and is_gone and self._path.is_dir()):
                    where = error.filename or self._path / folder
                    raise EbbtideError(f"cannot list {where}: {error.strerror}") from None

    def close(self) -> None:
        """Nothing stays open between listings."""

    def _entry(
        self, name: str, entry: os.DirEntry[str], folders: list[str]
    ) -> tuple[str, int] | None:
        # Do not follow links to directories, which may form a cycle.
        if entry.is_dir(follow_symlinks=False):
            if not self._glob or self._glob.reaches_into(name):
                folders.append(f"{name}/")
            return None
        try:
            return (name, entry.stat().st_size if self._sized else 0) if entry.is_file() else None
        except FileNotFoundError:
            return None


class S3:
    """Owns the botocore client that lists a bucket.

    obstore cannot tell a folder's marker from an empty object, fails on a key with two slashes
    in a row, and knows only part of AWS's chain of credentials.
    """

    def __init__(self, rule: AwsSource, bucket: str, prefix: str, *, flat: bool) -> None:
        self._client = AwsClient(rule, "s3", rule.region, rule.endpoint)
        self._request = {"Bucket": bucket, "Prefix": prefix, **({"Delimiter": "/"} if flat else {})}

    def entries(self) -> Entries:
        Extra("botocore.session", _EXTRA).load("an s3:// URL")
        rest: dict[str, str] = {}
        while True:
            page = self._client.call("list_objects_v2", **self._request, **rest)
            if "IsTruncated" not in page:
                raise EbbtideError("the reply is not a listing; check 'endpoint'")
            for each in page.get("Contents", ()):
                if not each["Key"].endswith("/"):
                    yield each["Key"], each["Size"]
            if not page["IsTruncated"]:
                return
            token = page.get("NextContinuationToken")
            if not token or token in rest.values():
                raise EbbtideError("the listing is cut short, with no way to its next page")
            rest = {"ContinuationToken": token}
            yield None  # A page may be empty, and still not the last.

    def close(self) -> None:
        self._client.close()


class _Obstore(ABC):
    """Owns an obstore client. obstore lists whole folders, so a partial name is filtered here."""

    def __init__(self, rule: AwsSource, bucket: str, prefix: str) -> None:
        self._rule = rule
        self._bucket = bucket
        self._prefix = prefix
        self._folder = prefix.rpartition("/")[0]
        self._store: Any = None

    @abstractmethod
    def _open(self, **options: Any) -> Any: ...

    def entries(self) -> Entries:
        return self._entries(offset=None)

    def close(self) -> None:
        self._store = None

    def _entries(self, offset: str | None) -> Entries:
        Extra("obstore", _EXTRA).load("a gs:// or az:// URL")
        try:
            self._store = self._store or self._open(**self._options())
            for page in self._store.list(self._folder or None, offset=offset, chunk_size=_PAGE):
                for each in page:
                    if each["path"].startswith(self._prefix):
                        yield each["path"], each["size"]
                    elif _comes_after(each["path"], self._prefix):
                        return
                yield None
        except EbbtideError:
            raise
        except Exception as error:
            self.close()
            raise EbbtideError(_cause(error)) from None

    def _options(self) -> dict[str, object]:
        rule = self._rule
        timeout = timedelta(seconds=rule.timeout)
        client: dict[str, object] = {"timeout": timeout, "connect_timeout": timeout / 3}
        if (self._endpoint() or "").startswith("http://"):
            client["allow_http"] = True
        if rule.tls and rule.tls.ca_file:
            client["root_certificate"] = rule.tls.ca_file.read_bytes()
        return {"client_options": client, "retry_config": {"max_retries": 1}}

    def _endpoint(self) -> str | None:
        return self._rule.endpoint


class Gcs(_Obstore):
    """Lists a bucket in Google Cloud Storage."""

    def __init__(self, rule: AwsSource, bucket: str, prefix: str, key: str | None) -> None:
        super().__init__(rule, bucket, prefix)
        self._key = key

    def entries(self) -> Entries:
        # obstore lists what follows the offset, which must be a path that it accepts.
        offset = self._prefix[:-1].rstrip("./")
        is_empty = True
        for entry in self._entries(offset if len(offset) > len(self._folder) else None):
            is_empty = is_empty and not entry
            # obstore drops the slash that tells a folder's marker from an empty object.
            yield entry if entry and entry[1] else None
        if is_empty and self._endpoint() and not self._can_refuse():
            raise EbbtideError("the reply is not a listing; check 'endpoint'")

    def _can_refuse(self) -> bool:
        """Whether a missing name is refused. obstore reads any web page as an empty listing."""
        from obstore.exceptions import BaseError, PermissionDeniedError

        try:
            self._store.head(f"{self._prefix}{uuid.uuid4()}")
        except (FileNotFoundError, BaseError) as error:
            return isinstance(error, FileNotFoundError | PermissionDeniedError)
        return False

    def _open(self, **options: Any) -> Any:
        from obstore.store import GCSStore

        given = {"service_account_key": self._key, "base_url": self._endpoint()}
        return GCSStore(self._bucket, **options, **_given(given))


class Azure(_Obstore):
    """Lists a container in Azure Blob Storage."""

    def __init__(
        self, rule: AwsSource, bucket: str, prefix: str, account: str | None, connection: str | None
    ) -> None:
        super().__init__(rule, bucket, prefix)
        pairs = [part.partition("=") for part in connection.split(";")] if connection else []
        self._connection = {name.strip().lower(): value.strip() for name, _, value in pairs}
        self._account = account or self._connection.get("accountname")

    def _open(self, **options: Any) -> Any:
        from obstore.store import AzureStore

        parts = self._connection
        key, sas = parts.get("accountkey"), parts.get("sharedaccesssignature")
        if parts and not (key or sas):
            raise EbbtideError("'connection_string' has no AccountKey or SharedAccessSignature")
        # The account's name is only used for signing, which a shared access signature replaces.
        account = self._account or (sas and self._endpoint() and "unnamed")
        given = {
            "account_name": account,
            "endpoint": self._endpoint(),
            "account_key": key,
            "sas_key": sas,
            # Name the type, or a pod's own identity might override the rule's credentials.
            "credential_type": "access_key" if key else "sas_token" if sas else None,
        }
        return AzureStore(self._bucket, **options, **_given(given))

    def _endpoint(self) -> str | None:
        parts = self._connection
        suffix, scheme = parts.get("endpointsuffix"), parts.get("defaultendpointsprotocol", "https")
        derived = suffix and f"{scheme}://{self._account}.blob.{suffix}"
        return self._rule.endpoint or parts.get("blobendpoint") or derived


def _given(keys: dict[str, str | None]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _comes_after(name: str, prefix: str) -> bool:
    """Whether the name sorts after the prefix, even where a slash sorts first, as in Azure."""
    return name > prefix and name.replace("/", "\0") > prefix.replace("/", "\0")


def _cause(error: Exception) -> str:
    """Shortens an error of obstore's, and removes the request's signature from it."""
    text = str(error)
    if said := _XML_ERROR.search(text):
        return f"the listing failed with {said[1]}: {said[2] or ''}".rstrip(": ")
    summary, _, details = text.partition("Debug source:")
    innermost = re.findall(r'message: "([^"]{1,200})"|(InvalidCertificate\(\s*\w+)', details)
    why = f": {' '.join(''.join(innermost[-1]).replace('(', ' ').split())}" if innermost else ""
    summary = _NOISE.sub("", _URL_QUERY.sub(r"\1", summary)).strip()
    return describe(Exception(f"the listing failed: {summary}{why}"))
