"""What the proxy knows of OpenAI-style APIs: where a request names its model and its prompt."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs

from ebbtide.proxy.exchange import Exchange
from ebbtide.proxy.wire import Refused

JSON = "application/json"
MAX_BODY = 32 * 2**20
_MAX_VALUES = 1_000_000
"""Parsing stops the whole proxy, and its time and memory grow with the number of values."""
_PROMPT_KEYS = ("system", "instructions", "messages", "prompt", "input")
_MAX_DEPTH = 4
_opens_no_object = re.compile(rb"\s{0,64}+[^{]").match
_boundary_in = re.compile(rb'multipart/form-data.*?boundary="?([^";]{1,70})', re.IGNORECASE).match
_MODEL_FIELD = (
    rb'\r\n(?i:content-disposition): ?form-data; ?name="?model"?\r\n(?:.{1,200}\r\n){0,4}'
)


class ModelRequest:
    """A view of a request whose body may still be arriving."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._content_type = exchange.fields.get(b"content-type") or b""
        self._boundary = _boundary_in(self._content_type)

    @property
    def is_incomplete(self) -> bool:
        """Whether more of the body is needed to know the model and the prompt."""
        exchange = self._exchange
        if exchange.is_received or len(exchange.unsent) > MAX_BODY:
            return False
        return bool(self._boundary) or self._may_be_json

    def model(self) -> str | None:
        """Raises `Refused` if the body may be a JSON object, and is too large to parse."""
        if self._boundary:
            field = re.escape(b"--" + self._boundary[1]) + _MODEL_FIELD + rb"\r\n(.{0,1024})\r\n"
            if found := re.search(field, self._exchange.unsent):
                return found[1].decode(errors="replace")
        elif self._document is None:
            raise Refused(413, "the body is too large to be routed by its 'model'")
        elif isinstance(model := self._document.get("model"), str):
            return model
        query = self._exchange.path.partition(b"?")[2].decode("latin-1")
        return parse_qs(query).get("model", [None])[0]

    def prompt(self, characters: int) -> bytes:
        """The first characters of the prompt, or nothing if there is none."""
        document, pieces = self._document or {}, []
        for piece in _texts([document.get(key) for key in _PROMPT_KEYS], 0):
            pieces.append(piece[:characters])
            if (characters := characters - len(piece)) <= 0:
                break
        return "".join(pieces).encode(errors="replace")

    @property
    def _may_be_json(self) -> bool:
        # Go by the first byte, since `curl -d` sends JSON under another content type.
        is_grpc = self._content_type.startswith(b"application/grpc")
        return not is_grpc and not _opens_no_object(self._exchange.unsent)

    @cached_property
    def _document(self) -> dict[str, Any] | None:
        """The body's JSON object, which is empty if it has none. None if it is too large."""
        body = self._exchange.unsent
        if not body or not self._may_be_json:
            return {}
        if len(body) > MAX_BODY:
            return None
        if len(body) > _MAX_VALUES and sum(map(body.count, b",[{")) > _MAX_VALUES:
            return None
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}


def _texts(value: object, depth: int) -> Iterator[str]:
    """The texts in a prompt, a list of messages, or a list of tokens."""
    if isinstance(value, dict):
        value = value.get("content", value.get("text"))
    if isinstance(value, str):
        yield value
    elif isinstance(value, int):
        yield f"{value} "
    elif isinstance(value, list) and depth < _MAX_DEPTH:
        for item in value:
            yield from _texts(item, depth + 1)


def _entry(model: str) -> dict[str, object]:
    return {"id": model, "object": "model", "created": 0, "owned_by": "ebbtide"}


def describe_model(model: str) -> str:
    return json.dumps(_entry(model))


def list_models(models: Iterable[str]) -> str:
    return json.dumps({"object": "list", "data": [_entry(model) for model in sorted(models)]})


def no_such_model(model: str | None) -> tuple[int, str]:
    """The status and the body, in the form that OpenAI's clients show as an error."""
    error = {"type": "invalid_request_error", "param": "model", "code": "model_not_found"}
    problem = f"there is no model {model[:256]!r}" if model else "the request names no 'model'"
    message = f"{problem}; GET /v1/models lists them"
    return 404 if model else 400, json.dumps({"error": {"message": message, **error}})
