"""The backends that the pools use."""

import asyncio
import sys
from collections.abc import Callable

from ebbtide.model.backend import Backend, BackendContext
from ebbtide.model.kind import PoolSpec
from ebbtide.model.worker import WorkerId


class Backends:
    """Owns one backend of each sort, which is started when the first pool needs it."""

    def __init__(self, context_for: Callable[[str], BackendContext]) -> None:
        self._context_for = context_for
        self._backends: dict[str, Backend] = {}

    def __getitem__(self, name: str) -> Backend:
        return self._backends[name]

    async def prepare(self, spec: PoolSpec) -> None:
        """Raises `EbbtideError` if the backend cannot start, or lacks an extra that it needs."""
        for extra in spec.extras:
            if extra.module not in sys.modules:
                await asyncio.to_thread(extra.load, f"pool {spec.name}")
        if spec.backend not in self._backends:
            backend = spec.backend_settings.open(self._context_for(spec.backend))
            await backend.start()
            self._backends[spec.backend] = backend
        await self._backends[spec.backend].prepare(spec.backend_settings)

    async def identify(self, token: str) -> WorkerId | None:
        for backend in list(self._backends.values()):
            if worker := await backend.identify(token):
                return worker
        return None

    async def close(self) -> None:
        await asyncio.gather(*(backend.close() for backend in self._backends.values()))
