"""TriggerAuthentications: where each parameter is kept. No value is ever read."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda.references import SecretSource
from ebbtide.config.importers.objects import Object
from ebbtide.model.trigger import Unsupported
from ebbtide.support.text import quoted

NAMESPACED, _CLUSTER = KINDS = ("TriggerAuthentication", "ClusterTriggerAuthentication")

# This order is KEDA's. If both kinds set a parameter, the later one wins.
_OBJECTS = {"configMapTargetRef": "ConfigMap", "secretTargetRef": "Secret"}
_VAULTS = {
    "hashiCorpVault": ("CredentialCache", "path"),
    "azureKeyVault": ("Azure Key CredentialCache", "name"),
    "gcpSecretManager": ("Google's Secret Manager", "id"),
    "awsSecretManager": ("AWS Secrets Manager", "name"),
}
_OPAQUE = ("filePath", "oauth2")


def container_variable(owner: Object, name: str) -> SecretSource:
    description = f"the variable {quoted(name)} of the container that {owner} scales"
    return SecretSource((owner.name, name), owner.namespace, description)


class Authentication(NamedTuple):
    title: str
    parameters: dict[str, SecretSource]
    pod_identity: str | None


NONE = Authentication("", {}, None)


class Authentications:
    """Owns the TriggerAuthentications that were given, and knows which of them are used."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self._named: dict[tuple[str, str], list[Object]] = defaultdict(list)
        self._used: set[Object] = set()
        for each in objects:
            self._named[each.kind, each.name].append(each)

    def find(self, kind: str, name: str, owner: Object) -> Authentication:
        named = self._named.get((kind, name), [])
        exact = [each for each in named if kind == _CLUSTER or each.namespace == owner.namespace]
        found = exact or [each for each in named if each.may_share_namespace(owner)]
        if not found:
            raise Unsupported(f"its {kind} {quoted(name)} is not in the files that were given")
        if found[1:]:
            raise Unsupported(f"several namespaces have a {kind} {quoted(name)}, and it names none")
        self._used.add(found[0])
        return _read(found[0], owner)

    def warn_unused(self) -> None:
        for each in (each for named in self._named.values() for each in named):
            if each not in self._used:
                each.warn("is not imported: no imported trigger refers to it")


def _read(source: Object, owner: Object) -> Authentication:
    spec = source.fields().map("spec")
    for key in _OPAQUE:
        if spec.get(key):
            raise Unsupported(f"{source} uses {key!r}, which no rule can")
    parameters = {
        each.required("parameter"): container_variable(owner, each.required("name"))
        for each in _entries(spec, "env")
    }
    namespace = None if source.kind == _CLUSTER else source.namespace or owner.namespace
    where = " in KEDA's namespace" if source.kind == _CLUSTER else ""
    where += f" in namespace {quoted(namespace)}" if namespace else ""
    for key, kind in _OBJECTS.items():
        for each in _entries(spec, key):
            name, item = each.required("name"), each.required("key")
            description = f"the key {quoted(item)} of {kind} {quoted(name)}{where}"
            parameters[each.required("parameter")] = SecretSource(
                (name, item), namespace, description
            )
    for key, (title, locator) in _VAULTS.items():
        (vault := spec.map(key)).accept_rest()
        for each in _entries(vault, "secrets"):
            parameter = each.required("parameter")
            description = f"the secret {quoted(each.text(locator))} in {title}, as in {source}"
            parameters[parameter] = SecretSource((source.name, parameter), namespace, description)
    for each in _entries(spec, "boundServiceAccountToken"):
        parameter, account = each.required("parameter"), each.required("serviceAccountName")
        description = f"a token of ServiceAccount {quoted(account)}{where}"
        parameters[parameter] = SecretSource((account, "token"), namespace, description)
    (identity := spec.map("podIdentity")).accept_rest()
    provider = identity.text("provider", "none")
    spec.report_unread()
    return Authentication(str(source), parameters, None if provider == "none" else provider)


def _entries(fields: ObjectFields, key: str) -> list[ObjectFields]:
    """Returns the entries, and accepts their other keys, which only say how to fetch a value."""
    entries = fields.maps(key)
    for entry in entries:
        entry.accept_rest()
    return entries
