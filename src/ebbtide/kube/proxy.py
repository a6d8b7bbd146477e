"""The proxy variables, read as Go programs such as kubectl and KEDA read them."""

import ipaddress
from urllib.parse import urlsplit

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


def proxy_for(server: str) -> str | None:
    """The proxy's URL, or None if the server at this URL is reached directly."""
    from urllib.request import getproxies_environment

    url, proxies = urlsplit(server), getproxies_environment()
    if not (proxy := proxies.get(url.scheme)):
        return None
    exempt = filter(None, map(str.strip, proxies.get("no", "").lower().split(",")))
    if any(_covers(each, url.hostname or "", url.netloc) for each in (*_LOOPBACK, *exempt)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(pattern: str, host: str, address: str) -> bool:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        # The standard library matches names and ports, but knows no ranges and no `*.` prefix.
        return bool(proxy_bypass_environment(address, {"no": pattern.lstrip("*.") or pattern}))
