"""What a request says about an event: in Ebbtide's own form, as CloudEvents, or as any payload."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self
from urllib.parse import unquote, unquote_to_bytes

from aiohttp import web
from pydantic import Field, model_validator

from ebbtide.api.routes import Input, checking
from ebbtide.control.events import Change
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.server import bodies
from ebbtide.server.senders import EventSender
from ebbtide.signals.replies import JsonPath
from ebbtide.support.text import quoted

STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"
MAX_BATCH = 5000
_FORM = "application/x-www-form-urlencoded"
_REQUIRED = ("specversion", "id", "source", "type")
_NOT_JSON = object()


class Push(Input):
    value: Annotated[float, Field(strict=True, ge=0)] | None = None
    """The reading becomes this number. Give either this or `add`."""
    add: Annotated[float, Field(strict=True)] | None = None
    """This number, which may be negative, is added to the reading. The sum is floored at 0."""

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if (self.value is None) == (self.add is None):
            raise ValueError('needs either "value" or "add", as in {"value": 12}')
        return self

    def change(self, receipt: str | None = None) -> Change:
        return Change(self.value or self.add or 0.0, self.add is not None, receipt)


def receipt(*identity: str) -> str:
    """A digest of an event's identity, with a fixed size however long the identity is."""
    return hashlib.blake2b(json.dumps(identity).encode(), digest_size=16).hexdigest()


def wants_no_body(headers: Mapping[str, str]) -> bool:
    """Whether the sender would take a body for a CloudEvent in reply, as Knative's broker does."""
    return "reply" in re.split(r"[\s,;]+", headers.get("Prefer", "").lower())


def changes(sender: EventSender, headers: Mapping[str, str]) -> list[Change]:
    counter = _Counter(sender)
    media_type = headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type == BATCH:
        return [counter.structured(each) for each in _batch(_json(sender.body))]
    if media_type == STRUCTURED:
        return [counter.structured(_json(sender.body))]
    if media_type.startswith("application/cloudevents"):
        raise web.HTTPUnsupportedMediaType(text=f"send {STRUCTURED}, {BATCH}, or binary mode")
    if any(f"ce-{name}" in headers for name in _REQUIRED):
        attributes = {name: _decoded(name, headers.get(f"ce-{name}", "")) for name in _REQUIRED}
        return [counter.count(_json(sender.body), _identity(attributes))]
    body = sender.body
    if media_type == _FORM and body.startswith(b"payload="):  # GitHub sends this by default.
        body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    if sender.signed:
        # GitHub pings a new webhook. That is not work.
        is_greeting = headers.get("X-GitHub-Event") == "ping"
        return [] if is_greeting else [counter.count(_json(body))]
    if counter.is_configured and not _is_push(payload := _json(body)):
        return [counter.count(payload)]
    return [bodies.parse(Push, sender.body).change()]


class _Counter:
    """Finds a payload's amount, by the first of the sender's rules that sets `value` or `add`."""

    def __init__(self, sender: EventSender) -> None:
        rule = next((each for each in sender.rules if each.value or each.add is not None), None)
        wanted = (rule.value or rule.add) if rule else None
        self.is_configured = wanted is not None
        self._amount = JsonPath(wanted) if isinstance(wanted, str) else wanted
        self._adds = not (rule and rule.value)

    def structured(self, event: Any) -> Change:
        if not isinstance(event, dict):
            raise BadInput("a CloudEvent must be a JSON object")
        identity, data = _identity(event), event.get("data")
        if (encoded := event.get("data_base64")) is not None:
            try:
                data = _json(base64.b64decode(encoded, validate=True))
            except (ValueError, TypeError):
                raise BadInput("a CloudEvent's 'data_base64' is not base64") from None
        return self.count(data, identity)

    def count(self, payload: Any, identity: str | None = None) -> Change:
        if self._amount is None and _is_push(payload):
            with checking(Push):
                return Push.model_validate(payload).change(identity)
        if not isinstance(self._amount, JsonPath):
            return Change(1.0 if self._amount is None else self._amount, True, identity)
        if payload is _NOT_JSON:
            raise BadInput("the payload is not JSON, and the rule takes a number from it")
        try:
            return Change(self._amount.total(payload, "the payload"), self._adds, identity)
        except EbbtideError as error:
            raise BadInput(str(error)) from None


def _is_push(payload: Any) -> bool:
    return isinstance(payload, dict) and len(payload) == 1 and payload.keys() <= {"value", "add"}


def _json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _batch(events: Any) -> list[Any]:
    if not isinstance(events, list):
        raise BadInput("a batch of CloudEvents must be a JSON list")
    if len(events) > MAX_BATCH:
        raise BadInput(f"a batch can have at most {MAX_BATCH} CloudEvents; split it")
    return events


def _identity(attributes: Mapping[str, Any]) -> str:
    for name in _REQUIRED:
        if not (isinstance(attributes.get(name), str) and attributes[name]):
            raise BadInput(f"a CloudEvent needs {name!r}, as text")
    if (version := attributes["specversion"]) != "1.0":
        raise BadInput(f"a CloudEvent's 'specversion' must be 1.0, not {quoted(version)}")
    return receipt(attributes["source"], attributes["id"])


def _decoded(name: str, header: str) -> str:
    """Decodes a `ce-` header, so that an event has one identity in binary and structured mode."""
    if within := re.fullmatch(r'"(.*)"', header):
        header = re.sub(r"\\(.)", r"\1", within[1])
    try:
        return unquote(header, errors="strict")
    except UnicodeError:
        raise BadInput(f"the header ce-{name} is not percent-encoded UTF-8") from None
