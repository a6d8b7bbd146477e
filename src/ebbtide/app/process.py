"""What a controller has whether or not it leads: its file, directory, token and addresses."""

import asyncio
import contextlib
import logging
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from ebbtide import config
from ebbtide.app.options import Options
from ebbtide.app.own_tls import OwnTls
from ebbtide.app.reloading import Reloader
from ebbtide.client._transport import CERTIFICATE_FILE, Endpoint
from ebbtide.externalscaler import GRPC
from ebbtide.model.address import LOOPBACK, Address
from ebbtide.model.backend import Records
from ebbtide.model.errors import BadInput
from ebbtide.model.guard import GuardAddress
from ebbtide.model.plugins import Extra
from ebbtide.model.shared import Shared
from ebbtide.model.worker_tls import WorkerTls
from ebbtide.server import listen
from ebbtide.store import location
from ebbtide.store.directory import StateDirectory
from ebbtide.store.engines import POSTGRES
from ebbtide.store.file import StoreFile
from ebbtide.support.secrets import secrets_within
from ebbtide.support.text import plural, quoted

if TYPE_CHECKING:
    from ebbtide.store.election import Election

log = logging.getLogger(__name__)

_CERTIFICATES = Extra("cryptography.x509", "kubernetes")


class GuardPort(NamedTuple):
    listener: socket.socket
    """Like the API's, the socket stays open while the role changes."""
    address: GuardAddress


@dataclass(slots=True)
class ControllerProcess:
    options: Options
    reloader: Reloader
    state: StateDirectory
    token: str
    listener: socket.socket
    """The socket stays open throughout, so connections wait in its queue while the role changes."""
    tls: ssl.SSLContext | OwnTls
    """The user's certificate, or else the one that Ebbtide makes when workers need it."""
    endpoint: Endpoint
    keda: Address | None
    guard: GuardPort | None
    election: "Election | None" = None
    """None unless the store is one that others could share."""

    @property
    def summary(self) -> str:
        pools = plural(len(self.reloader.loaded.pools), "pool")
        return f"{pools} from {self.options.file} at {self.endpoint.url}"

    def publish(self) -> None:
        """Tells commands and local workers where the controller is."""
        self.state.publish(self.tls.endpoint if isinstance(self.tls, OwnTls) else self.endpoint)

    async def open_tls(self, records: Records, shared: Shared) -> None:
        """Serves the TLS that workers already rely on, and lets a backend ask for it."""
        tls = self.tls
        if not isinstance(tls, OwnTls) or self.options.dry_run:
            return

        async def require() -> Mapping[str, str]:
            await tls.load(records, create=True)
            self.share_authority()
            url, ca_file = tls.endpoint.secured
            return {"EBBTIDE_URL": url, "EBBTIDE_CA_FILE": str(ca_file)}

        await tls.load(records, create=False)
        self.share_authority()
        shared.get(WorkerTls).require = require

    def share_authority(self) -> None:
        """Lets followers serve the workers' TLS too, since they cannot read the store's records."""
        if self.election and isinstance(self.tls, OwnTls):
            lease = self.election.lease
            lease.card = replace(lease.card, authority=self.tls.authority)

    def share_token(self) -> None:
        """Adopts the administrator's token that an earlier leader generated."""
        if self.election and self.election.shared_token not in (None, self.token):
            if _given_token():
                return
            self.token = self.state.token(self.election.shared_token)
            self.options.redact.add([self.token])
            if (lease := self.election.lease).card.token:
                lease.card = replace(lease.card, token=self.token)

    async def admit(self, loaded: config.Config, *, leads: bool) -> None:
        """Raises `BadInput` if the file cannot be run beside the other controllers."""
        if self.election and _is_local(loaded):
            await self.election.go_alone(leads=leads)


@contextlib.asynccontextmanager
async def open_process(options: Options) -> AsyncIterator[ControllerProcess]:
    reloader = await Reloader.open(options)
    loaded = reloader.loaded
    if options.peer_host and not loaded.controller.store:
        raise BadInput(
            "several controllers need a PostgreSQL 'store'; add one, or drop --peer-host"
        )
    given = listen.tls_context(options.tls_cert, options.tls_key) if options.tls_cert else None

    async with contextlib.AsyncExitStack() as stack:
        state = stack.enter_context(
            location.occupied(
                options.state,
                loaded.directory,
                has_local_workers=_is_local(loaded) and not options.content,
                may_move=not options.dry_run,
            )
        )
        log.info("the state is in %s", state.path)
        token = _given_token() or state.token()
        # Workers inherit every variable, and may print one.
        inherited = secrets_within(dict(os.environ))
        options.redact.add([token, *loaded.secrets, *inherited])
        listener, endpoint = _listen(options, state)
        stack.enter_context(listener)
        if guard := await _guard(options, is_shared=bool(loaded.controller.store)):
            stack.enter_context(guard.listener)
        tls = given or OwnTls(state, endpoint)
        process = ControllerProcess(
            options, reloader, state, token, listener, tls, endpoint, await _keda(options), guard
        )
        if loaded.controller.store and not options.dry_run:
            if not StoreFile(state.database).is_blank:
                log.warning(
                    "%s is not used, since the file has a 'store'; 'ebbtide restore' moves it "
                    "to an empty one, and then it can be deleted",
                    state.database,
                )
            process.election = await stack.enter_async_context(
                _election(process, loaded.controller.store)
            )
        yield process


@contextlib.asynccontextmanager
async def _election(process: ControllerProcess, url: str) -> AsyncIterator["Election"]:
    POSTGRES.load("a PostgreSQL store")
    from ebbtide.store.election import LEASE, Election
    from ebbtide.store.lease import ControllerInfo, Lease

    options, alone = process.options, _is_local(process.reloader.loaded)
    host, port = process.listener.getsockname()[:2]
    guard = Address(*process.guard.listener.getsockname()[:2]) if process.guard else None
    card = ControllerInfo(
        id=process.state.identity(),
        name=f"{socket.gethostname()}:{os.getpid()}",
        url=process.endpoint.url,
        host=listen.for_peers(host, options.peer_host),
        port=port,
        keda_host=listen.for_peers(process.keda.host, options.peer_host) if process.keda else None,
        keda_port=process.keda.port if process.keda else None,
        guard_host=listen.for_peers(guard.host, options.peer_host) if guard else None,
        guard_port=guard.port if guard else None,
        certificate=listen.certificates_in(options.tls_cert) if options.tls_cert else None,
        token=None if alone or _given_token() else process.token,
        alone=alone,
    )
    lease = Lease(url, card, float(os.environ.get("_EBBTIDE_LEASE") or LEASE))  # For tests.
    async with contextlib.aclosing(lease):
        await lease.open()
        election = Election(lease)
        try:
            yield election
        finally:
            await election.resign(for_good=True)


def _given_token() -> str:
    return os.environ.get("EBBTIDE_TOKEN", "").strip()


def _is_local(loaded: config.Config) -> bool:
    return any(spec.backend_settings.on_this_machine for spec in loaded.pools.values())


async def _keda(options: Options) -> Address | None:
    if options.keda_listen is None:
        return None
    address = listen.address_in(options.keda_listen, "--keda-listen")
    await asyncio.to_thread(GRPC.load, "--keda-listen")
    if address.port:
        return address
    # Pick the port now. It is bound anew with each change of role, and must not move.
    trial, reachable = listen.bind([address])
    trial.close()
    return Address(address.host, reachable.port)


async def _guard(options: Options, *, is_shared: bool) -> GuardPort | None:
    if options.guard_listen is None or options.dry_run:
        return None
    wanted, service = listen.address_in(options.guard_listen, "--guard-listen"), None
    if options.guard_service is not None:
        if not (parts := re.fullmatch(r"([a-z0-9-]+)/([a-z0-9-]+)", options.guard_service)):
            raise BadInput(f"--guard-service {quoted(options.guard_service)} is not NAMESPACE/NAME")
        service = parts[1], parts[2]
    await asyncio.to_thread(_CERTIFICATES.load, "--guard-listen")
    listener, here = listen.bind([wanted])
    address = Address(options.advertise or here.host, here.port)
    return GuardPort(listener, GuardAddress(address, service, is_shared))


def _listen(options: Options, state: StateDirectory) -> tuple[socket.socket, Endpoint]:
    if options.listen:
        choices = [listen.address_in(options.listen)]
    else:
        # Try the last port first, because workers that still run were told of it.
        last = state.last_endpoint()
        ports = [(last and urlsplit(last.url).port) or listen.USUAL_PORT, 0]
        choices = [Address(LOOPBACK, port) for port in ports]
    # Copy the certificate, because the original may be renewed while we still serve this one.
    trusted = options.tls_cert and state.write_public(
        CERTIFICATE_FILE, f"{listen.certificates_in(options.tls_cert)}\n".encode()
    )
    listener, address = listen.bind(choices)
    if options.advertise:
        address = Address(options.advertise, address.port)
    url = f"{'https' if trusted else 'http'}://{address}"
    return listener, Endpoint(url, str(trusted) if trusted else None)
