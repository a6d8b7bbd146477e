"""The contract's subject, for a backend whose workers are run by launchers."""

import contextlib
import socket
import ssl

from aiohttp import web

from ebbtide.api.launchers import LauncherReport
from ebbtide.support.certificates import Authority
from tests.backends.contract import Subject


def server_for(host, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.certify_server(context, host)
    return context


class RemoteSubject(Subject):
    """Also plays the controller's route for launchers, at an address that nodes can reach."""

    def __init__(self, spec, directory, host):
        super().__init__(spec, directory)
        self._listener = socket.create_server((host, 0))
        self._tls = server_for(host, authority := Authority.generate())
        (ca_file := directory / "certificate.pem").write_text(authority.certificate)
        url = f"https://{host}:{self._listener.getsockname()[1]}"
        self.variables = {"EBBTIDE_URL": url, "EBBTIDE_CA_FILE": str(ca_file)}
        self._is_open = False

    async def leftovers(self):
        return [key for key in await self.records.load() if key.startswith(("worker/", "work/"))]

    @contextlib.asynccontextmanager
    async def running(self):
        application = web.Application()
        application.router.add_post("/v1/launcher", self._hear)
        await (runner := web.AppRunner(application, shutdown_timeout=0.1)).setup()
        await web.SockSite(runner, self._listener, ssl_context=self._tls).start()
        try:
            async with super().running():
                yield self
        finally:
            await runner.cleanup()

    async def _hear(self, request):
        report = LauncherReport.model_validate(await request.json())
        if not self._is_open:
            return web.json_response({"error": "restarting"}, status=503)
        if worker := await self.backend.identify(request.headers["Authorization"].split()[1]):
            return web.json_response((await self.fleet.on_report(worker.name, report)).model_dump())
        return web.json_response({"error": "unknown token"}, status=401)

    async def _open(self):
        await super()._open()
        self._is_open = True

    async def _close(self):
        self._is_open = False
        await super()._close()
