"""The `object_storage` rule: the number or size of the objects in a bucket or a directory."""

import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, Literal, Self
from urllib.parse import unquote

from pydantic import Field, field_validator, model_validator

from ebbtide.kube.quantity import parse_quantity
from ebbtide.model.credentials import Credential
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import SettingError, Text
from ebbtide.model.signal import PolledRule, Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.model.units import Period
from ebbtide.signals._common.aws import AwsSource
from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals._triggers.storage import azure_keys, gcs_keys
from ebbtide.signals.object_storage.glob import Glob
from ebbtide.signals.object_storage.listings import S3, Azure, Directory, Gcs, ObjectListing
from ebbtide.support.text import number

_DIRECTORY_INTERVAL = 1.0

_BUCKET = re.compile(r"(?s)(s3|gs|az)://([\w.-]+)(?:/(.*))?")
_KEYS = {
    "s3": AwsSource.model_fields.keys() - PolledRule.model_fields.keys(),
    "gs": {"endpoint", "tls", "service_account_key"},
    "az": {"endpoint", "tls", "account", "connection_string"},
}


class ObjectStorageRule(AwsSource):
    """Reads the number or the size of the objects under a prefix."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("gcp-storage", "azure-blob")
    safe_keys = "url glob measure interval timeout"

    url: Text
    """The rule lists s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX, or a
    directory."""
    glob: Text | None = Field(None, max_length=1024)
    """Only objects that match this pattern count, such as `**/*.csv`. It applies to what follows
    the directory, or the URL's last slash."""
    measure: Literal["count", "bytes"] = "count"
    """The reading is the number of objects or their size. With `bytes`, the target may be a size
    such as 500Mi."""
    service_account_key: Credential | None = Field(None, repr=False)
    """For gs://, the rule logs in with this JSON key. Without it, Google's default credentials
    apply."""
    account: Text | None = None
    """For az://, this storage account is reached with the controller's identity."""
    connection_string: Credential | None = Field(None, repr=False)
    """For az://, the rule logs in with this connection string. It needs an AccountKey or a
    SharedAccessSignature."""
    interval: Period = 10.0
    """The objects are listed this often, and clouds charge for each listing. For a directory, the
    default is 1s."""
    timeout: Period = 30.0
    """The reading is unavailable if the whole listing takes longer than this."""

    @field_validator("target", "activation", mode="before")
    @classmethod
    def _size(cls, value: object) -> object:
        is_size = isinstance(value, str) and re.fullmatch(r"[0-9.]+[KMGT]i", value)
        return parse_quantity(value) if is_size else value

    @field_validator("glob")
    @classmethod
    def _is_glob(cls, text: str) -> str:
        Glob(text)
        return text

    @model_validator(mode="after")
    def _fits_the_url(self) -> Self:
        bucket = _BUCKET.fullmatch(self.url)
        if not bucket and (not self.url or "://" in self.url.removeprefix("file:///")):
            raise SettingError(
                "must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or a path",
                "url",
            )
        if "*" in self.url:  # A wildcard would match nothing, which looks like no work.
            raise SettingError("takes no wildcard; move that part to 'glob'", "url")
        scheme = bucket[1] if bucket else ""
        for key in sorted(set().union(*_KEYS.values()) - _KEYS.get(scheme, set())):
            if getattr(self, key):
                where = f"{scheme}://" if scheme else "a directory"
                raise SettingError(f"would not be used for {where}; remove it", key)
        if scheme != "s3" and self.tls and (self.tls.cert_file or self.tls.cert):
            key = "cert" if self.tls.cert else "cert_file"
            raise SettingError("is only for s3://; remove it", "tls", key)
        if scheme == "az" and not (self.account or self.connection_string):
            raise SettingError("names no account; add 'account' or 'connection_string'", "url")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return gcs_keys(trigger) if trigger.type == "gcp-storage" else azure_keys(trigger)

    def check_confined(self) -> None:
        # obstore follows redirects over sockets of its own, whose addresses cannot be checked.
        if not self.url.startswith("s3://"):
            raise SettingError("must start with s3:// in a Pool resource", "url")
        super().check_confined()

    def poll_interval(self) -> float:
        is_free = "interval" not in self.model_fields_set and not _BUCKET.fullmatch(self.url)
        return _DIRECTORY_INTERVAL if is_free else self.interval

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        glob, sized = Glob(self.glob) if self.glob else None, self.measure == "bytes"
        listing: ObjectListing
        if bucket := _BUCKET.fullmatch(self.url):
            scheme, name, prefix = bucket.groups("")
            folder = prefix[: prefix.rfind("/") + 1]
            if glob and (folder + glob.start).startswith(prefix):
                prefix = folder + glob.start
            if scheme == "s3":
                listing = S3(self, name, prefix, flat=bool(glob and glob.is_flat))
            elif scheme == "gs":
                listing = Gcs(self, name, prefix, self.service_account_key)
            else:
                listing = Azure(self, name, prefix, self.account, self.connection_string)
        else:
            folder, listing = "", Directory(self._directory(context.directory), glob, sized=sized)
        return _StorageSignal(listing, folder, glob, sized, context.enough)

    def _directory(self, base: Path) -> Path:
        if self.url.startswith("file://"):
            return Path(unquote(self.url.removeprefix("file://")))
        return base / Path(self.url).expanduser()


class _StorageSignal:
    """Owns a listing and its thread, and remembers whether any read has found an object."""

    def __init__(
        self,
        listing: ObjectListing,
        folder: str,
        glob: Glob | None,
        sized: bool,
        enough: Callable[[], float],
    ) -> None:
        self._listing = listing
        self._folder = folder
        self._glob = glob
        self._sized = sized
        self._enough = enough
        self._thread = OneThread()
        self._has_found = False

    async def read(self) -> Reading:
        enough, abandoned = self._enough(), threading.Event()
        return await self._thread.run(
            lambda: self._add_up(enough, abandoned), abandon=abandoned.set
        )

    async def close(self) -> None:
        await self._thread.finish(self._listing.close)

    def _add_up(self, enough: float, abandoned: threading.Event) -> Reading:
        total = 0
        for entry in self._listing.entries():
            if abandoned.is_set():
                return Unavailable("the listing was given up")
            if entry and (not self._glob or self._glob.matches(entry[0][len(self._folder) :])):
                self._has_found = True
                total += entry[1] if self._sized else 1
                if total >= enough:
                    note = f"there are at least {number(total)}; more would change nothing"
                    return Value(total, note)
        # A bucket has no folders, so a misspelt prefix looks just like one with no work.
        doubtful = not self._has_found and (self._glob or not isinstance(self._listing, Directory))
        return Value(
            total, "no read has ever found an object; check the name" if doubtful else None
        )
