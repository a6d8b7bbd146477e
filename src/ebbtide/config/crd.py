"""The definition of the `Pool` resource, made from the keys that are safe for one.

Kubernetes takes only structural schemas, in which a key has one type whatever stands beside it. So
a key that may have several shapes has no type here, and all kinds share one set of keys, as do all
rule types. The admission policy of `key_policy.py` refuses the wrong keys that this lets through.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ebbtide.config import plugins
from ebbtide.config.key_policy import KEEPS_UNKNOWN_KEYS, Variants, nodes, policy
from ebbtide.config.pools import OWN_KEYS
from ebbtide.config.resources import BACKEND
from ebbtide.config.rules import MAX_RULES
from ebbtide.kube.pools import POOLS
from ebbtide.kube.resources import Json
from ebbtide.model.confinement import is_offered, safe_keys
from ebbtide.model.credentials import SecretRef
from ebbtide.model.plugins import Registry
from ebbtide.model.settings import Settings

_ANY_SHAPE: Json = {KEEPS_UNKNOWN_KEYS: True}
_ANY_RULE: Json = {"type": "object", "required": ["type"]}
"""The schema that a model gives to a rule of its own, such as a tenant's."""
_SECRET: Json = {
    "type": "object",
    "properties": {
        "secret": {"type": "string", "description": "A Secret in the resource's namespace."},
        "key": {"type": "string", "description": "The key within the Secret."},
    },
    "required": ["secret", "key"],
    "maxProperties": 2,
}
_COUNTS = {
    "desired": "The workers that the pool should have.",
    "replicas": "The workers that are starting, ready or draining.",
    "ready": "The workers that are ready.",
    "held": "The workers that hold work, and so will not be stopped.",
}
_CONDITION_KEYS = ("type", "status", "reason", "message", "lastTransitionTime")


class _Generator(GenerateJsonSchema):
    """Leaves out the keys that are withheld from resources."""

    def encode_default(self, dft: Any) -> Any:
        return dft if isinstance(dft, str | int | float) else None

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        model: type[Settings] = schema["cls"]
        whole, safe = super().model_schema(schema), safe_keys(model)
        kept = {key: each for key, each in whole["properties"].items() if key in safe}
        return whole | {"properties": kept}


def manifests() -> list[Json]:
    """The definition, and the admission policy that goes with it."""
    kinds, rules = _offered(plugins.KINDS), _offered(plugins.RULES)
    common = {*OWN_KEYS}.union(*map(safe_keys, _offered(plugins.BACKENDS).values()))
    by_kind = {name: sorted(common | safe_keys(model)) for name, model in kinds.items()}
    by_type = {name: sorted(safe_keys(model)) for name, model in rules.items()}
    variants = Variants("kind", by_kind, plugins.DEFAULT_KIND), Variants("type", by_type)
    return [definition(), *policy(_spec(), *variants)]


def definition() -> Json:
    """Covers every plugin that is installed, and offered to resources."""
    group, version = POOLS.api_version.split("/")
    columns = [
        *((key.title(), "integer", f".status.{key}") for key in ("desired", "ready", "held")),
        ("Status", "string", '.status.conditions[?(@.type=="Ready")].reason'),
        ("Age", "date", ".metadata.creationTimestamp"),
        ("Reason", "string", ".status.reason"),
    ]
    schema = {
        "type": "object",
        "description": "A pool of workers that Ebbtide scales. Its name there is NAMESPACE.NAME.",
        "required": ["spec"],
        "properties": {"spec": _spec(), "status": _status()},
    }
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} for name, kind, path in columns
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{POOLS.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": POOLS.kind, "plural": POOLS.plural, "singular": POOLS.kind.lower()},
            "versions": [served],
        },
    }


def _spec() -> Json:
    kinds, backends = _offered(plugins.KINDS), _offered(plugins.BACKENDS)
    rules = _offered(plugins.RULES)
    rule = _keys_of(rules) | {"type": _choice("What the rule reads, or cron.", rules)}
    keys = {
        "kind": _choice(
            f"Where demand and holds come from. By default {plugins.DEFAULT_KIND}.", kinds
        ),
        "backend": _choice(f"Where the workers run. By default {BACKEND}.", backends),
        "rules": {
            "description": "What proposes a count of workers, or bounds it.",
            "type": "array",
            "maxItems": MAX_RULES,
            "items": _ANY_RULE | _ANY_SHAPE,
        },
    }
    spec = {
        "description": "A pool's keys, spelt as in Ebbtide's file.",
        "type": "object",
        "required": ["max_replicas"],
        "properties": keys | _keys_of(kinds) | _keys_of(backends),
    }
    for _, node in list(nodes(spec)):
        if node.get("items") == _ANY_RULE | _ANY_SHAPE:
            node["items"] = _ANY_RULE | {"properties": rule}
    return spec


def _status() -> Json:
    def number(description: str) -> Json:
        return {"type": "integer", "description": description}

    condition = {key: {"type": "string"} for key in _CONDITION_KEYS}
    condition["observedGeneration"] = {"type": "integer"}
    return {
        "type": "object",
        # Without a status, Flux would take a resource that no controller has seen for healthy.
        "default": {"observedGeneration": -1},
        "properties": {
            "observedGeneration": number("The generation of the spec that this status is about."),
            **{key: number(description) for key, description in _COUNTS.items()},
            "reason": {"type": "string", "description": "The main reason for the pool's state."},
            "problems": {"type": "array", "items": {"type": "string"}},
            "conditions": {
                "description": "Ready, and Stalled while the spec cannot be used.",
                "type": "array",
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["type"],
                "items": {"type": "object", "required": ["type"], "properties": condition},
            },
        },
    }


def _offered(registry: Registry[Any]) -> dict[str, type[Settings]]:
    return {name: model for name, model in registry.working() if is_offered(model)}


def _choice(description: str, names: Iterable[str]) -> Json:
    return {"description": description, "type": "string", "enum": [*names]}


def _keys_of(models: Mapping[str, type[Settings]]) -> Json:
    """The keys of all the models. A key's description says to which of them it applies."""
    shapes: dict[str, list[Json]] = defaultdict(list)
    meanings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, model in models.items():
        schema = model.model_json_schema(schema_generator=_Generator)
        for key, each in schema["properties"].items():
            shapes[key] += _alternatives(each, schema.get("$defs", {}))
            meanings[key][_description(each)].append(name)
    return {
        key: _structural(shapes[key])
        | {
            "description": "\n".join(
                text if len(names) == len(models) else f"For {', '.join(names)}: {text}"
                for text, names in meanings[key].items()
            )
        }
        for key in shapes
    }


def _description(schema: Json) -> str:
    text, default = " ".join(schema.get("description", "").split()), schema.get("default")
    shown = f"{default:g}" if isinstance(default, float) else str(default).lower()
    return text if default in (None, "") else f"{text} Default: {shown}.".strip()


def _alternatives(schema: Json, definitions: Json) -> list[Json]:
    """The shapes that a value may have, each with one type and with no references in it."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _alternatives(definitions[name], definitions) if name != "JsonValue" else [{}]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [shape for option in options for shape in _alternatives(option, definitions)]
    if isinstance(types := schema.get("type"), list):
        # A flag may be text only so that a variable can set it, and a resource has no variables.
        return [{"type": each} for each in (["boolean"] if types[0] == "boolean" else types)]
    if schema.get("properties", {}).keys() == SecretRef.model_fields.keys():
        return [_SECRET]
    shape: Json = {key: schema[key] for key in ("type", "enum", "required") if key in schema}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            shape[key] = _structural(_alternatives(schema[key], definitions))
    if "properties" in schema:
        shape["properties"] = {
            key: _structural(_alternatives(each, definitions))
            | ({"description": text} if (text := _description(each)) else {})
            for key, each in schema["properties"].items()
        }
    return [] if types == "null" else [shape]


def _structural(shapes: list[Json]) -> Json:
    """One schema that admits all the shapes, and refuses as much else as Kubernetes can."""
    shapes = [shape for index, shape in enumerate(shapes) if shape not in shapes[:index]]
    types = {shape.get("type") for shape in shapes}
    if types == {"integer", "string"}:
        return {"x-kubernetes-int-or-string": True}
    if len(shapes) == 1 and None not in types:
        is_open = types == {"object"} and not {"properties", "additionalProperties"} & {*shapes[0]}
        return shapes[0] | (_ANY_SHAPE if is_open else {})
    if types == {"string"}:
        return {"type": "string"}
    maps = [shape for shape in shapes if shape.get("type") == "object"]
    if len(maps) == 1 and "properties" in maps[0]:
        return _ANY_SHAPE | {key: part for key, part in maps[0].items() if key != "type"}
    if maps and all("properties" in each for each in maps):
        return _ANY_SHAPE | {"properties": {k: v for m in maps for k, v in m["properties"].items()}}
    return dict(_ANY_SHAPE)
