"""The OpenAPI document."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from ebbtide.control.status import Reply
from ebbtide.server.routes import ROUTES, Route

_REFERENCE = "#/components/schemas/{model}"
_MODE: JsonSchemaMode = "validation"


class Failure(Reply):
    error: str
    """The cause, as a sentence."""


def document() -> dict[str, Any]:
    models = dict.fromkeys(m for route in ROUTES for m in (route.input, route.reply, Failure))
    # Models of two kinds may share a name, and then get longer ones.
    refs, schemas = models_json_schema([(m, _MODE) for m in models], ref_template=_REFERENCE)
    contents = {model: {"application/json": {"schema": refs[model, _MODE]}} for model in models}
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, contents)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ebbtide", "version": version("ebbtide")},
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                name: {"type": "http", "scheme": "bearer"} for name in ("administrator", "worker")
            },
        },
    }


def _operation(route: Route, contents: Mapping[Any, object]) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "security": [{"worker" if route.for_workers else "administrator": []}],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success.", "content": contents[route.reply]},
            "default": {"description": "Failure.", "content": contents[Failure]},
        },
    }
    if not route.has_body:
        fields = route.input.model_json_schema()["properties"]
        parameters += [{"name": name, "in": "query", "schema": fields[name]} for name in fields]
    elif route.input.model_fields:
        operation["requestBody"] = {"content": contents[route.input]}
    return operation
