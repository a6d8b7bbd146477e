"""Finding the cluster and the way to log in to it, as kubectl does. All of this blocks."""

import base64
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from ebbtide.kube.proxy import proxy_for
from ebbtide.kube.resources import Json
from ebbtide.model.address import http_parts
from ebbtide.model.errors import EbbtideError
from ebbtide.support.text import quoted, suggest

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")

Source = Path | bytes | None
"""A credential, or its file. A file is read again from time to time, since it may be rotated."""


class NoCluster(EbbtideError):
    """Nothing on this machine names a cluster."""


@dataclass(frozen=True)
class ExecPlugin:
    api_version: str
    command: str
    args: tuple[str, ...] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    install_hint: str
    wants_cluster: bool
    cluster_config: Any = field(repr=False)


@dataclass(frozen=True)
class Login:
    token: Source = field(default=None, repr=False)
    certificate: Source = field(default=None, repr=False)
    key: Source = field(default=None, repr=False)
    plugin: ExecPlugin | None = None


@dataclass(frozen=True)
class KubeContext:
    name: str | None
    """The context's name, or None for the service account of the pod that this runs in."""
    server: str
    namespace: str = "default"
    authority: Source = field(default=None, repr=False)
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    login: Login = Login()
    impersonation: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The Impersonate-* headers to send with each request."""


def load(context: str | None = None) -> KubeContext:
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    if not listed and not context and (inside := _in_cluster()):
        return inside
    paths = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111 (cannot raise)
    merged = _Merged(paths)
    where = ", ".join(map(str, paths))
    contexts = merged.entries["context"]
    name = context or merged.current
    if not name and not contexts:
        if inside := _in_cluster():
            return inside
        raise NoCluster(
            f"no Kubernetes cluster is configured in {where}; set KUBECONFIG,"
            " or run in a pod that has a service-account token"
        )
    if not name:
        raise EbbtideError(f"there is no current context in {where}; {suggest('', contexts)}")
    if name not in contexts:
        raise EbbtideError(
            f"there is no context {quoted(name)} in {where}; {suggest(name, contexts)}"
        )
    return _resolve(name, merged)


def _in_cluster() -> KubeContext | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host or not os.access(SERVICE_ACCOUNT / "token", os.F_OK):
        return None
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        namespace = ""
    return KubeContext(
        None,
        server,
        namespace or "default",
        authority=SERVICE_ACCOUNT / "ca.crt",
        login=Login(token=SERVICE_ACCOUNT / "token"),
    )


@dataclass(frozen=True)
class _Entry:
    """A mapping in a file. Its errors name keys and never values, which may be secret."""

    file: Path
    label: str
    values: Json = field(repr=False)

    def error(self, problem: str) -> EbbtideError:
        return EbbtideError(f"{self.file}: {self.label} {problem}")

    def text(self, key: str) -> str:
        value = self.values.get(key)
        if isinstance(value, dict | list):
            raise self.error(f"needs text as its {key}")
        return _text(value)

    def flag(self, key: str) -> bool:
        return self.text(key).lower() in ("true", "yes", "on")

    def sequence(self, key: str) -> list[Any]:
        value = self.values.get(key) or []
        if not isinstance(value, list):
            raise self.error(f"needs a list as its {key}")
        return value

    def mapping(self, key: str) -> "_Entry":
        return self._inner(key, self.values.get(key) or {})

    def mappings(self, key: str) -> list["_Entry"]:
        return [self._inner(key, each) for each in self.sequence(key)]

    def _inner(self, key: str, value: Any) -> "_Entry":
        if not isinstance(value, dict):
            raise self.error(f"needs keys and values in its {key}")
        return _Entry(self.file, self.label, value)

    def path(self, key: str) -> Path | None:
        return self.file.parent / self.text(key) if self.text(key) else None

    def source(self, key: str) -> Source:
        if not (data := self.text(f"{key}-data")):
            return self.path(key)
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise self.error(f"needs base64 as its {key}-data") from None


def _text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


class _Merged:
    """The entries of several kubeconfigs. The first file to define a name wins."""

    def __init__(self, paths: list[Path]) -> None:
        self.current = ""
        self.entries: dict[str, dict[str, _Entry]] = {"cluster": {}, "user": {}, "context": {}}
        for path in paths:
            document = _read(path.absolute())
            self.current = self.current or document.text("current-context")
            for kind, entries in self.entries.items():
                for each in document.mappings(f"{kind}s"):
                    name, values = each.text("name"), each.mapping(kind).values
                    entries.setdefault(name, _Entry(each.file, f"{kind} {quoted(name)}", values))

    def named_by(self, context: _Entry, kind: str) -> _Entry:
        name, known = context.text(kind), self.entries[kind]
        if name not in known:
            raise context.error(f"names the unknown {kind} {quoted(name)}; {suggest(name, known)}")
        return known[name]


def _read(path: Path) -> _Entry:
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        data = b""
    except OSError as error:
        raise EbbtideError(f"cannot read {path}: {error.strerror}") from None
    try:
        values = _parse(data)
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise EbbtideError(f"{path}{f':{mark.line + 1}' if mark else ''}: not valid YAML") from None
    if not isinstance(values, dict | None):
        raise EbbtideError(f"{path}: not a kubeconfig")
    return _Entry(path, "the file", values or {})


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)  # JSON may be indented with tabs, which YAML refuses.
    except ValueError:
        return yaml.load(data, _Loader)


class _Loader(yaml.SafeLoader):
    """Leaves `no` and `on` as text, since a context or a namespace may have such a name."""


_Loader.add_constructor(
    "tag:yaml.org,2002:bool",
    lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value),
)


def _resolve(name: str, merged: _Merged) -> KubeContext:
    context = merged.entries["context"][name]
    cluster = merged.named_by(context, "cluster")
    user = merged.named_by(context, "user") if context.text("user") else context.mapping("user")
    server = _server(cluster)
    authority = cluster.source("certificate-authority")
    insecure = cluster.flag("insecure-skip-tls-verify")
    if authority and insecure:
        raise cluster.error("has a certificate authority and insecure-skip-tls-verify; keep one")
    return KubeContext(
        name,
        server,
        context.text("namespace") or "default",
        authority,
        insecure,
        cluster.text("tls-server-name") or None,
        _proxy(cluster, server),
        # Like kubectl, send no credentials in the clear.
        _login(user, cluster) if server.startswith("https:") else Login(),
        _impersonation(user),
    )


def _server(cluster: _Entry) -> str:
    text = cluster.text("server")
    if url := http_parts(text if "://" in text else f"https://{text}"):
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    raise cluster.error("needs a server, such as https://example.com:6443")


def _proxy(cluster: _Entry, server: str) -> str | None:
    proxy = cluster.text("proxy-url") or proxy_for(server)
    if proxy and not proxy.startswith(("http://", "https://")):
        raise cluster.error(
            "is behind a proxy that is not http:// or https://; run `kubectl proxy` and use that"
        )
    return proxy


def _login(user: _Entry, cluster: _Entry) -> Login:
    token = user.path("tokenFile") or user.text("token").encode() or None
    certificate, key = user.source("client-certificate"), user.source("client-key")
    if bool(certificate) != bool(key):
        raise user.error("needs both a client-certificate and a client-key")
    if token or certificate:
        return Login(token, certificate, key)
    if user.values.get("exec"):
        return Login(plugin=_plugin(user.mapping("exec"), cluster))
    if user.values.get("auth-provider"):
        raise user.error(
            "has an auth-provider, which is not supported; use an exec plugin, such as"
            " kubelogin (OIDC, Azure) or gke-gcloud-auth-plugin"
        )
    if user.text("password"):
        raise user.error("has a password, which Kubernetes no longer accepts; use a token")
    return Login()


def _plugin(entry: _Entry, cluster: _Entry) -> ExecPlugin:
    if entry.text("apiVersion") not in _PLUGIN_VERSIONS:
        raise entry.error(f"needs {' or '.join(_PLUGIN_VERSIONS)} as the apiVersion of its exec")
    if not (command := entry.text("command")):
        raise entry.error("needs a command in its exec")
    if entry.text("interactiveMode") == "Always":
        raise entry.error("needs a terminal to log in; write interactiveMode: IfAvailable")
    extensions = {each.text("name"): each.values for each in cluster.mappings("extensions")}
    return ExecPlugin(
        entry.text("apiVersion"),
        str(entry.path("command")) if os.sep in command else command,
        tuple(map(_text, entry.sequence("args"))),
        {each.text("name"): each.text("value") for each in entry.mappings("env")},
        entry.text("installHint"),
        entry.flag("provideClusterInfo"),
        extensions.get("client.authentication.k8s.io/exec", {}).get("extension"),
    )


def _impersonation(user: _Entry) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.text("as")), ("Impersonate-Uid", user.text("as-uid"))]
    headers += [("Impersonate-Group", _text(group)) for group in user.sequence("as-groups")]
    extra = user.mapping("as-user-extra")
    for key in extra.values:
        name = f"Impersonate-Extra-{quote(str(key), safe='')}"
        headers += [(name, _text(value)) for value in extra.sequence(key)]
    return tuple((name, value) for name, value in headers if value)
