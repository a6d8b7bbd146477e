"""The file's JSON Schema, for editors. `python -m ebbtide.config.schema` prints it.

It knows keys and shapes. What a value means, such as a duration or a time zone, is for `load`.
"""

import json
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from ebbtide.config import plugins
from ebbtide.config.controller import ControllerSettings
from ebbtide.config.document import MAX_NAMES
from ebbtide.config.rules import MAX_RULES
from ebbtide.model.profile import NamedProfile
from ebbtide.model.settings import Settings
from ebbtide.model.units import NAME_PATTERN

Schema = dict[str, Any]

_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return super().encode_default(dict(dft) if isinstance(dft, Mapping) else dft)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return {"anyOf": [super().literal_schema(schema), _VARIABLE]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A key that may be left out may also be left empty."""
        inner = super().default_schema(schema)
        default = inner.pop("default", None)
        if inner and {"type": "null"} not in inner.get("anyOf", ()):
            inner = self.get_union_of_schemas([inner, {"type": "null"}])
        return (
            inner
            if default in (None, "", []) or isinstance(default, dict)
            else {**inner, "default": default}
        )


def schema() -> Schema:
    """Covers every plugin that is installed."""
    kinds = dict(plugins.KINDS.working())
    backends = dict(plugins.BACKENDS.working())
    rules = dict(plugins.RULES.working())
    models: list[type[Settings]] = [
        ControllerSettings,
        NamedProfile,
        *kinds.values(),
        *backends.values(),
        *rules.values(),
    ]
    references, generated = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Generator
    )
    definitions: Schema = generated["$defs"]

    def reference(model: type[Settings]) -> Schema:
        return references[model, "validation"]

    def definition(model: type[Settings]) -> Schema:
        found: Schema = definitions[reference(model)["$ref"].rpartition("/")[2]]
        return found

    # Refuse unknown keys for the pool as a whole, since its kind and backend each know only some.
    keys: Schema = {}
    for model in (*kinds.values(), *backends.values()):
        definition(model).pop("additionalProperties", None)
        keys |= dict.fromkeys(definition(model)["properties"], True)

    definitions["Rule"] = {
        "type": "object",
        "required": ["type"],
        "properties": {"type": _choice("The type says what the rule reads.", rules)},
        "allOf": [_when("type", name, reference(model)) for name, model in rules.items()],
    }
    definitions["Pool"] = {
        "type": "object",
        "properties": {
            "kind": _choice(
                "The kind decides where the pool's demand and holds come from.",
                kinds,
                plugins.DEFAULT_KIND,
            ),
            "backend": _choice(
                "The pool's workers run here, in place of the file's backend.", backends
            ),
            "rules": {
                "description": "Each rule proposes a count of workers, or bounds it.",
                "type": ["array", "null"],
                "items": {"$ref": "#/$defs/Rule"},
                "maxItems": MAX_RULES,
            },
            **keys,
        },
        "additionalProperties": False,
        "allOf": [
            *(
                _when("kind", name, reference(model), name == plugins.DEFAULT_KIND)
                for name, model in kinds.items()
            ),
            *(_when("backend", name, reference(model)) for name, model in backends.items()),
        ],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Ebbtide file",
        "type": "object",
        "required": ["pools"],
        "properties": {
            "version": {
                "description": "This is the version of the file's format, which is 1.",
                "anyOf": [{"enum": [1, "1", None]}, _VARIABLE],
            },
            "backend": _choice(
                "Workers run here, unless a pool names another backend.",
                backends,
                plugins.DEFAULT_BACKEND,
            ),
            **definitions.pop(ControllerSettings.__name__)["properties"],
            "profiles": _named(
                "Each profile says what a worker has and a task needs.", reference(NamedProfile)
            )
            | {"type": ["object", "null"]},
            "pools": _named(
                "These are the pools, by name. Write `{}` to run none.", {"$ref": "#/$defs/Pool"}
            ),
        },
        "patternProperties": {
            "^x-": {"description": "These keys are ignored, so they can hold anchors."}
        },
        "additionalProperties": False,
        "$defs": definitions,
    }


def _choice(description: str, names: Mapping[str, object], default: str | None = None) -> Schema:
    choice = {
        "description": description,
        "anyOf": [{"enum": [*names]}, {"type": "null"}, _VARIABLE],
    }
    return choice | {"default": default} if default else choice


def _when(key: str, name: str, then: Schema, is_default: bool = False) -> Schema:
    if is_default:
        return {"if": {"properties": {key: {"enum": [name, None]}}}, "then": then}
    return {"if": {"properties": {key: {"const": name}}, "required": [key]}, "then": then}


def _named(description: str, each: Schema) -> Schema:
    return {
        "description": description,
        "type": "object",
        "propertyNames": {"pattern": f"^{NAME_PATTERN}$"},
        "additionalProperties": each,
        "maxProperties": MAX_NAMES,
    }


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
