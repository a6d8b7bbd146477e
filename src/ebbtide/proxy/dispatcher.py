"""Handing each of a port's requests to its pool, after reading its body if that decides."""

import re
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import unquote

from ebbtide.model.route import ANY, Route
from ebbtide.proxy import model_api
from ebbtide.proxy.affinity import digest, key_in_head
from ebbtide.proxy.exchange import MAX_BUFFERED, Exchange
from ebbtide.proxy.model_api import JSON, ModelRequest
from ebbtide.proxy.router import Router
from ebbtide.proxy.settings import ProxySettings
from ebbtide.proxy.wire import Refused

MAX_HELD = 256 * 2**20
"""The most memory that one port's inspected bodies take before their workers have read them."""
_asks_for_models = re.compile(r"(.*?/v1)/models(?:/(.+)|/?)").fullmatch


class Destination(Protocol):
    """What routing needs of a `PoolProxy`."""

    settings: ProxySettings

    def admit(self, exchange: Exchange) -> None: ...


class Dispatcher:
    """Owns a port's index of routes, and the account of the large bodies that it keeps."""

    def __init__(self) -> None:
        self._routes: Mapping[Destination, Route] = {}
        self._router: Router[Destination] | None = None
        self._only: Destination | None = None
        self._held: dict[Exchange, int] = {}
        self._total_held = 0

    def follow(self, routes: Mapping[Destination, Route]) -> None:
        self._routes, self._router, self._only = routes, None, None
        if len(routes) == 1:
            [(pool, route)] = routes.items()
            self._only = pool if route == Route() else None

    def admit(self, exchange: Exchange) -> bool:
        """Starts or answers the request. False means: call again when more of its body has come."""
        if (pool := self._only) and pool.settings.affinity is None:
            exchange.is_inspected = False
            pool.admit(exchange)
            return True
        request = ModelRequest(exchange)
        try:
            is_decided = self._route(exchange, request)
        except Refused as refusal:
            exchange.reply(refusal.status, f"{refusal}\n")
            return True
        if not is_decided:
            exchange.is_inspected = True
            exchange.ask_for_body()
        return is_decided

    def forget_sent_bodies(self) -> None:
        self._held = {
            exchange: size
            for exchange, size in self._held.items()
            if not exchange.is_over and (exchange.upstream is None or exchange.upstream.is_full)
        }
        self._total_held = sum(self._held.values())

    def _route(self, exchange: Exchange, request: ModelRequest) -> bool:
        router = self._router = self._router or Router(self._routes)
        path = exchange.path.partition(b"?")[0].decode("latin-1")
        if exchange.method in (b"GET", b"HEAD") and _listed_models(router, exchange, path):
            return True
        matches = router.match(exchange.host, path, exchange.fields)
        if not matches:
            raise Refused(404, "no service has a route for this request")
        pool = matches[-1].get(ANY)
        if len(matches) > 1 or matches[0].keys() != {ANY}:
            if not self._has_room(exchange):
                raise Refused(503, "too many large requests are waiting")
            if request.is_incomplete:
                return False
            model = request.model()
            pool = next((each[model] for each in matches if model and model in each), pool)
            if pool is None:
                exchange.reply(*model_api.no_such_model(model), JSON)
                return True
        assert pool
        if (affinity := pool.settings.affinity) and not affinity.prompt_prefix:
            exchange.affinity_key = key_in_head(affinity, exchange.fields)
        elif affinity and affinity.prompt_prefix and self._has_room(exchange):
            if request.is_incomplete:
                return False
            prompt = request.prompt(affinity.prompt_prefix)
            exchange.affinity_key = digest(prompt) if prompt else None
        exchange.is_inspected = False
        pool.admit(exchange)
        return True

    def _has_room(self, exchange: Exchange) -> bool:
        """Counts the body that has arrived, and returns whether the total is within the limit."""
        if (size := len(exchange.unsent)) <= MAX_BUFFERED:
            return True
        self._total_held += size - self._held.get(exchange, 0)
        self._held[exchange] = size
        if self._total_held > MAX_HELD:
            self.forget_sent_bodies()
        return self._total_held <= MAX_HELD


def _listed_models(router: Router[Destination], exchange: Exchange, path: str) -> bool:
    """Answers a request for the list of models or for one of them, which wakes no pool."""
    asked = _asks_for_models(path)
    if not asked or not (models := router.models(exchange.host, asked[1], exchange.fields)):
        return False
    if asked[2] is None:
        exchange.reply(200, model_api.list_models(models), JSON)
    elif (model := unquote(asked[2])) in models:
        exchange.reply(200, model_api.describe_model(model), JSON)
    else:
        return False
    return True
