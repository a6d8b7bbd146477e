"""The admission policy that refuses the wrong keys which a resource's schema has to let through.

Those are the keys of another kind or rule type, and the unknown keys of a map that may also be
written as something else. A rule within the schema cannot see into such a map, but a policy can.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ebbtide.kube.pools import POOLS
from ebbtide.kube.resources import Json

KEEPS_UNKNOWN_KEYS = "x-kubernetes-preserve-unknown-fields"
_API_VERSION = "admissionregistration.k8s.io/v1"
_EACH_ITEM, _EACH_VALUE = "[]", "*"

_Path = tuple[str, ...]


class Variants(NamedTuple):
    """The keys of a map in which one key, such as `kind`, decides which others there may be."""

    deciding_key: str
    keys: Mapping[str, Sequence[str]]
    default: str = ""

    def describes(self, schema: Json) -> bool:
        choices = schema.get("properties", {}).get(self.deciding_key, {}).get("enum")
        return bool(choices == [*self.keys])


def nodes(schema: Json, path: _Path = ()) -> Iterator[tuple[_Path, Json]]:
    """The schema, and every schema within it."""
    yield path, schema
    for key, inner in schema.get("properties", {}).items():
        yield from nodes(inner, (*path, key))
    for step, key in ((_EACH_ITEM, "items"), (_EACH_VALUE, "additionalProperties")):
        if key in schema:
            yield from nodes(schema[key], (*path, step))


def policy(spec: Json, *variants: Variants) -> list[Json]:
    """The policy for this schema of a spec, and the binding that puts it in force."""
    variables = {f"keysBy_{each.deciding_key}": json.dumps(each.keys) for each in variants}
    validations: list[Json] = []
    for path, schema in nodes(spec):
        if variant := next((each for each in variants if each.describes(schema)), None):
            key = variant.deciding_key
            chosen = f"(has(it.{key}) ? it.{key} : '{variant.default}')"
            allowed = f"variables.keysBy_{key}[{chosen}]"
            fault = f"has keys that belong to another {key}"
        elif KEEPS_UNKNOWN_KEYS in schema and "properties" in schema:
            if "maxProperties" in schema:
                continue  # The schema already allows only the keys that it requires.
            allowed, fault = json.dumps([*schema["properties"]]), "has unknown keys"
        else:
            continue
        name, place = f"wrong{len(validations)}", ".".join(("spec", *path)).replace(".[", "[")
        variables[name] = _wrong_keys("dyn(object.spec)", path, allowed)
        validations.append(
            {
                "expression": f"variables.{name} == ''",
                "messageExpression": f"'{place} {fault}: ' + variables.{name}",
            }
        )

    group, version = POOLS.api_version.split("/")
    name = f"{POOLS.plural}.{group}"
    pools = {"apiGroups": [group], "apiVersions": [version], "resources": [POOLS.plural]}
    # A resource that is older than the policy must still be able to lose its finalizer.
    is_changed = "oldObject == null || object.spec != oldObject.spec"
    specs: Json = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [{**pools, "operations": ["CREATE", "UPDATE"]}]},
            "matchConditions": [{"name": "spec-changed", "expression": is_changed}],
            "variables": [{"name": key, "expression": text} for key, text in variables.items()],
            "validations": validations,
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": each}
        for kind, each in specs.items()
    ]


def _wrong_keys(value: str, path: _Path, allowed: str) -> str:
    """A CEL expression for the wrong keys of the maps at this path, as one text.

    `allowed` is an expression for the list of a map's right keys, and calls that map `it`.
    """
    shape, each = "map", f"each{len(path)}"
    if not path:
        found = f"[{value}].map(it, it.filter(key, !(key in {allowed})).join(', '))[0]"
    elif path[0] in (_EACH_ITEM, _EACH_VALUE):
        shape, item = ("list", each) if path[0] == _EACH_ITEM else ("map", f"{value}[{each}]")
        inner = _wrong_keys(item, path[1:], allowed)
        found = f"{value}.map({each}, {inner}).filter(keys, keys != '').join(', ')"
    else:
        inner = _wrong_keys(f"{value}.{path[0]}", path[1:], allowed)
        found = f"(has({value}.{path[0]}) ? {inner} : '')"
    return f"(type({value}) == {shape} ? {found} : '')"
