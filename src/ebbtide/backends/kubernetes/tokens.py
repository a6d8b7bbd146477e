"""Which pod a service-account token belongs to."""

import base64
import hashlib
import json
from typing import NamedTuple

from ebbtide.backends.kubernetes.manifest import AUDIENCE
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import TOKEN_REVIEWS

_MAX_REMEMBERED = 50_000
_POD_UID = "authentication.kubernetes.io/pod-uid"


class TokenClaims(NamedTuple):
    """What a token says of itself. None of it is true until it has been reviewed."""

    namespace: str
    pod: str
    uid: str
    expires: float
    for_us: bool


def claims_of(token: str) -> TokenClaims | None:
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        place = claims["kubernetes.io"]
        pod, for_us = place["pod"], AUDIENCE in claims["aud"]
        return TokenClaims(
            str(place["namespace"]), str(pod["name"]), str(pod["uid"]), float(claims["exp"]), for_us
        )
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None


class Reviews:
    """Owns the tokens that passed review, so that holds work while the API server is away."""

    def __init__(self) -> None:
        self._passed: dict[bytes, None] = {}

    async def is_genuine(
        self, cluster: KubeCluster, token: str, claims: TokenClaims, now: float
    ) -> bool:
        digest = hashlib.sha256(token.encode(errors="replace")).digest()
        if digest in self._passed and now < claims.expires:
            return True
        spec = {"token": token, **({"audiences": [AUDIENCE]} if claims.for_us else {})}
        body = {"apiVersion": TOKEN_REVIEWS.api_version, "kind": TOKEN_REVIEWS.kind, "spec": spec}
        status = (await cluster.api.request("POST", TOKEN_REVIEWS.path(), body))["status"]
        uids = status.get("user", {}).get("extra", {}).get(_POD_UID)
        if not status.get("authenticated") or uids != [claims.uid]:
            return False
        self._passed[digest] = None
        if len(self._passed) > _MAX_REMEMBERED:
            del self._passed[next(iter(self._passed))]
        return True
