"""Reading a whole collection, page by page, as of one moment."""

from collections.abc import AsyncIterator

from ebbtide.kube.api import Api, KubeError, Query
from ebbtide.kube.resources import ApiResource, Json

PAGE = 500
_TIMEOUT = 30.0


async def pages(
    api: Api, resource: ApiResource, namespace: str | None, query: Query
) -> AsyncIterator[tuple[list[Json], str]]:
    """Yields each page's objects, and the version of the whole list."""
    # With no resourceVersion, the server may not answer from a cache that is behind.
    query = {**query, "limit": PAGE}
    while True:
        page = await api.request("GET", resource.path(namespace), query=query, timeout=_TIMEOUT)
        metadata = page.get("metadata") or {}
        if "items" not in page or "resourceVersion" not in metadata:
            # Treating this reply as an empty list would report every object as deleted.
            raise KubeError(f"{api.server} did not list {resource.plural}")
        # The items of a list lack apiVersion and kind, which objects in other replies have.
        typed = {"apiVersion": resource.api_version, "kind": resource.kind}
        yield [typed | item for item in page["items"] or ()], metadata["resourceVersion"]
        if not metadata.get("continue"):
            return
        query = {**query, "continue": metadata["continue"]}
