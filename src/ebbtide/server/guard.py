"""The guard's port, on which the Kubernetes API server sends its AdmissionReviews."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiohttp import web

from ebbtide.server import bodies, connections, replies

_MAX_REVIEW = 8 * 2**20
"""A review has one pod, which Kubernetes limits to 3 MiB."""

Responder = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]


def application(responders: Mapping[str, Responder]) -> web.Application:
    """The paths are secrets, which take the place of a token."""

    async def review(request: web.Request) -> web.Response:
        if (respond := responders.get(request.path)) is None:
            return replies.failure(404, "this port serves only the Kubernetes API server")
        connections.trust(request)
        body = await bodies.read_raw(request, _MAX_REVIEW)
        try:
            asked = json.loads(body)["request"]
            response = {"uid": asked["uid"], **await respond(asked)}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return replies.failure(400, "the body is not an AdmissionReview of a pod")
        sort = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response({**sort, "response": response})

    served = connections.application()
    served.router.add_post("/{secret}", review)
    return served
