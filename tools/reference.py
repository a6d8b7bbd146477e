"""Writes the manual's reference of keys, commands and routes from the code.

`make reference` runs it. The text comes from the settings' docstrings, the commands' help and the
OpenAPI document, so change it there.
"""

import inspect
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ebbtide.api.callers import Permission, Role
from ebbtide.cli import main
from ebbtide.config import plugins
from ebbtide.config.controller import ControllerSettings
from ebbtide.config.schema import schema
from ebbtide.model import units
from ebbtide.model.credentials import Referable, SecretRef
from ebbtide.model.described import descriptions
from ebbtide.model.pool import PoolSettings
from ebbtide.model.profile import NamedProfile
from ebbtide.model.signal import PolledRule, Rule
from ebbtide.server import api, openapi
from ebbtide.signals._common.tls import ClientTls

ROOT = Path(__file__).parents[1]
FOLDER = "docs/reference"

_EXPLAINED_IN = {
    "workers": "docs/concepts/scaling.md",
    "service": "docs/concepts/services.md",
    "jobs": "docs/concepts/jobs.md",
    "shards": "docs/concepts/shards.md",
    "dask": "docs/concepts/stages.md",
    "spark": "docs/concepts/spark.md",
    "local": "docs/concepts/local.md",
    "kubernetes": "docs/concepts/kubernetes.md",
    "keda": "docs/concepts/keda.md",
    "slurm": "docs/concepts/slurm.md",
    "yarn": "docs/concepts/yarn.md",
}
_UNITS = {units.parse_duration: "duration", units.parse_mebibytes: "memory"}
_SCALARS = {bool: "true or false", int: "whole number", str: "text", Path: "path"}
_CONNECTION_OPTIONS = {"--url", "--state", "--team"}

Row = tuple[str, ...]
Json = dict[str, Any]


# Markdown


def _link(text: str, path: str) -> str:
    return f"[{text}]({os.path.relpath(path, FOLDER)})"


def _text(docstring: str | None) -> str:
    """A docstring on one line, in which only backticks have a meaning as Markdown."""
    parts = " ".join((docstring or "").split()).split("`")
    parts[::2] = [re.sub(r"([*\[\]|])", r"\\\1", each).replace("<", "&lt;") for each in parts[::2]]
    # Outside code, a site's typography could turn an option's two hyphens into a dash.
    parts[::2] = [re.sub(r"(?<![\w-])(--[a-z][\w-]*)", r"`\1`", each) for each in parts[::2]]
    return "`".join(parts)


def _table(header: Row, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    head = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join(head + lines) if lines else ""


def _codes(names: Iterable[object], last: str = "and") -> str:
    *others, final = [f"`{name}`" for name in names]
    return f"{', '.join(others)} {last} {final}" if others else final


# Keys


def _alternatives(annotation: Any, marks: tuple[Any, ...] = ()) -> Iterator[tuple[Any, set[str]]]:
    """Each type of a union, with the names of the units that annotate it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _alternatives(arguments[0], (*marks, *arguments[1:]))
    elif origin in (Union, UnionType):
        for each in arguments:
            yield from _alternatives(each, marks)
    elif annotation is not NoneType:
        functions = [getattr(mark, "func", None) for mark in marks]
        names = {name for parse, name in _UNITS.items() if parse in functions}
        yield annotation, names | ({"credential"} if Referable in marks else set())


def _is_a(annotation: Any, base: type) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, base)


def _type_name(annotation: Any, unit_names: set[str]) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if "credential" in unit_names:
        return "[credential](rule-keys.md#credentials)"
    if unit_names:
        return unit_names.pop()
    if origin is Literal:
        return _codes(arguments, "or")
    if annotation is ClientTls:
        return "[TLS settings](rule-keys.md#tls)"
    if _is_a(annotation, BaseModel) or _is_a(origin, Mapping):
        return "map"
    if origin:
        return "list"
    if hasattr(annotation, "__float__") and annotation not in _SCALARS:
        return "number"
    return _SCALARS.get(annotation, "any")


def _default(field: FieldInfo, type_name: str) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or value in ("", (), {}) or isinstance(value, BaseModel):
        return ""
    if type_name == "duration":
        sizes = {"d": 86400, "h": 3600, "m": 60}
        unit = next((u for u, size in sizes.items() if value and value % size == 0), "s")
        return f"`{value / sizes.get(unit, 1):g}{unit}`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, tuple):
        return _codes(value)
    if not str(value).isprintable():
        return f"`{json.dumps(value)}`"
    suffix = "m" if type_name == "memory" else ""
    return f"`{value:g}`" if isinstance(value, float) else f"`{value}{suffix}`"


def _inner_rows(annotation: Any, key: str) -> Iterator[Row]:
    """The keys of the maps below a key."""
    for each, _ in _alternatives(annotation):
        origin, arguments = get_origin(each), get_args(each)
        if _is_a(origin, Mapping):
            yield from _inner_rows(arguments[1], f"{key}.NAME")
        elif origin in (tuple, list):
            yield from _inner_rows(arguments[0], f"{key}[]")
        elif _is_a(each, BaseModel) and each is not ClientTls and not _is_a(each, Rule):
            yield from _rows(each, f"{key}.")


def _rows(model: type[BaseModel], prefix: str = "") -> Iterator[Row]:
    texts = descriptions(model)
    for name, field in model.model_fields.items():
        alternatives = _alternatives(field.annotation, tuple(field.metadata))
        type_name = " or ".join(dict.fromkeys(_type_name(*each) for each in alternatives))
        key = prefix + name
        yield f"`{key}`", type_name, _default(field, type_name), _text(texts.get(name))
        yield from _inner_rows(field.annotation, key)


def _keys(*rows: Iterable[Row]) -> str:
    return _table(("Key", "Type", "Default", "Meaning"), (row for each in rows for row in each))


def _own_rows(model: type[BaseModel], base: type[BaseModel]) -> list[Row]:
    """The keys that a model adds to its base, or changes."""
    shared = set(_rows(base))
    return [row for row in _rows(model) if row not in shared]


def _loader_rows(properties: Json, **types: str) -> Iterator[Row]:
    """The keys that the loader reads itself, and that therefore belong to no model."""
    for name, type_name in types.items():
        default = properties[name].get("default")
        shown = "required" if name == "pools" else f"`{default}`" if default else ""
        yield f"`{name}`", type_name, shown, _text(properties[name]["description"])


def _file_keys() -> Iterator[str]:
    whole = schema()
    top, pool = whole["properties"], whole["$defs"]["Pool"]["properties"]
    backend, kind = "[backend](backend-keys.md)", "[kind](kind-keys.md)"
    yield "# Keys of the file"
    yield (
        f"{_link('The file', 'docs/reference/file.md')} explains how to write values and "
        "variables. A key such as `a.b` is the key `b` in the map `a`. `NAME` stands for a name "
        "that you choose, and `[]` for each item of a list. A key with an empty default is not "
        "set unless you write it."
    )
    yield "## Top level"
    yield _keys(
        _loader_rows(top, version="whole number", backend=backend),
        _loader_rows(top, pools="map of [pools](#every-pool)"),
        _loader_rows(top, profiles="map of [profiles](#profiles)"),
        _rows(ControllerSettings),
    )
    yield "## Every pool"
    yield f"A pool also has the keys of its {kind} and of its {backend}."
    yield _keys(
        _loader_rows(pool, kind=kind, backend=backend, rules="list of [rules](rule-keys.md)"),
        _rows(PoolSettings),
    )
    yield "## Profiles"
    yield _keys(_rows(NamedProfile))


def _plugin_keys(noun: str, models: Mapping[str, type[BaseModel]]) -> Iterator[str]:
    yield f"# Keys of each {noun}"
    yield (
        f"A pool has the keys of its `{noun}`, beside those of "
        "[every pool](file-keys.md#every-pool)."
    )
    for name, path in _EXPLAINED_IN.items():
        if name in models:
            title = (ROOT / path).read_text().partition("\n")[0].removeprefix("# ")
            yield f"## {name}"
            yield f"This {noun} is explained in {_link(title, path)}."
            yield _keys(_own_rows(models[name], PoolSettings)) or "It has no keys of its own."
    assert models.keys() <= _EXPLAINED_IN.keys(), f"name the page that explains each {noun}"


def _rule_keys() -> Iterator[str]:
    rules = dict(sorted(plugins.RULES.working()))
    common = PolledRule.model_fields
    yield "# Keys of each rule"
    yield f"{_link('Rules', 'docs/concepts/rules.md')} explains how rules decide a pool's size."
    summaries = {name: (model.__doc__ or "").split("\n\n")[0] for name, model in rules.items()}
    listed = ((f"[`{name}`](#{name})", _text(text)) for name, text in summaries.items())
    yield _table(("Type", "What the rule does"), listed)
    yield "## Common keys"
    yield _keys(_rows(PolledRule))
    for name, model in rules.items():
        yield f"## {name}"
        yield _text(summaries[name])
        if lacking := [key for key in common if key not in model.model_fields]:
            yield f"The rule has the [common keys](#common-keys) except {_codes(lacking)}."
        yield _keys(_own_rows(model, PolledRule))
    yield "## TLS"
    yield "These keys go under a rule's `tls`."
    yield _keys(_rows(ClientTls))
    yield "## Credentials"
    yield (
        f"A {_link('credential', 'docs/guides/credentials.md')} is either text, or a map with "
        "these keys that says where the text is."
    )
    yield _keys(_rows(SecretRef))


# Commands


def _subcommands(parent: click.Context) -> Iterator[click.Context]:
    group = parent.command
    for name, command in sorted(group.commands.items() if isinstance(group, click.Group) else ()):
        if not command.hidden:
            yield (context := click.Context(command, parent, name))
            yield from _subcommands(context)


def _option(option: click.Option, context: click.Context) -> Row | None:
    if not (record := option.get_help_record(context)):
        return None
    extra = option.get_help_extra(context)
    flags = record[0].replace("|", ", ").replace("INTEGER RANGE", "INTEGER")
    default = f" The default is `{extra['default']}`." if "default" in extra else ""
    required = " This option is required." if option.required else ""
    return f"`{flags}`", f"{_text(option.help)}{default}{required}".strip()


def _command(context: click.Context) -> Iterator[str]:
    command, name = context.command, context.command_path.removeprefix("ebbtide ")
    yield f"{'##' if ' ' not in name else '###'} {name}"
    yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        is_verbatim = paragraph.startswith("\b")
        yield f"```text{paragraph[1:]}\n```" if is_verbatim else _text(paragraph)
    connects = {each.opts[0] for each in command.params} >= _CONNECTION_OPTIONS
    own = [p for p in command.params if not (connects and p.opts[0] in _CONNECTION_OPTIONS)]
    rows = (_option(each, context) for each in own if isinstance(each, click.Option))
    yield _table(("Option", "Meaning"), filter(None, rows))
    if connects:
        yield f"The command also takes {_codes(sorted(_CONNECTION_OPTIONS))}."


def _commands() -> Iterator[str]:
    root = click.Context(main, info_name="ebbtide")
    contexts = list(_subcommands(root))
    yield "# Commands"
    yield (
        "A command exits with 0 for success, 2 for bad input and 1 for any other failure. "
        "`FILE` is `ebbtide.yaml` unless you name another file. `ebbtide --version` prints the "
        "version, and `ebbtide COMMAND --help` prints what this page says of a command. "
        f"{_link('Running the controller', 'docs/guides/controller.md')} explains how commands "
        "find the controller, and the options `--url`, `--state` and `--team`."
    )
    summaries = {
        c.info_name: c.command.get_short_help_str(200) for c in contexts if c.parent is root
    }
    rows = ((f"[`{name}`](#{name})", _text(text)) for name, text in summaries.items())
    yield _table(("Command", "What it does"), rows)
    for context in contexts:
        yield from _command(context)


# Routes


def _json_type(node: Json, used: dict[str, None]) -> str:
    """Names a JSON Schema's type, and adds the objects that it mentions to `used`."""
    if "$ref" in node:
        used[name := node["$ref"].rpartition("/")[2]] = None
        return f"[{_object_title(name)}](#{_object_title(name).lower().replace(' ', '-')})"
    if choices := node.get("anyOf") or node.get("oneOf"):
        return " or ".join(dict.fromkeys(_json_type(each, used) for each in choices))
    if "enum" in node or "const" in node:
        return _codes(node.get("enum") or [node["const"]], "or")
    if node.get("items"):
        return f"list of {_json_type(node['items'], used)}"
    if isinstance(values := node.get("additionalProperties"), dict) and values:
        return f"map of {_json_type(values, used)}"
    types = node.get("type", "any")
    return " or ".join(types) if isinstance(types, list) else str(types)


def _object_title(name: str) -> str:
    """Objects that share a class name are prefixed with their whole module path."""
    return " ".join(name.split("__")[-3:])


def _fields(noun: str, node: Json, used: dict[str, None], is_input: bool = True) -> str:
    rows = []
    for name, each in node.get("properties", {}).items():
        note = " (required)" if is_input and name in node.get("required", ()) else ""
        rows.append((f"`{name}`{note}", _json_type(each, used), _text(each.get("description"))))
    return _table((noun, "Type", "Meaning"), rows)


def _operation(operation: Json, objects: Json, used: dict[str, None]) -> Iterator[str]:
    parameters = operation.get("parameters", ())
    query = {
        p["name"]: p["schema"] for p in parameters if p["in"] == "query" and p["name"] != "team"
    }
    yield _fields("Query parameter", {"properties": query}, used)
    if body := operation.get("requestBody"):
        name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
        yield _fields("Key of the body", objects[name], used)
    if content := operation["responses"]["200"].get("content"):
        reply = content["application/json"]["schema"]
        is_empty = not objects[reply["$ref"].rpartition("/")[2]]["properties"]
        yield f"Reply: {'`{}`' if is_empty else _json_type(reply, used)}."


def _who_may_call(needs: Permission) -> str:
    if needs is Permission.WORK:
        return "A worker calls this route with its own token."
    if role := next((each for each in Role if each.may(needs)), None):
        return f"A team's token needs at least the role `{role}`."
    return "Only the administrator may call this route."


def _routes() -> Iterator[str]:
    table = list(api.table())
    needs = {(route.method.lower(), route.path): route.needs for route in table}
    document = openapi.document(table)
    objects = document["components"]["schemas"]
    used: dict[str, None] = {}
    yield "# Routes"
    yield (
        f"{_link('The HTTP API', 'docs/reference/api.md')} explains tokens, paging and errors. "
        "A running controller serves the same facts as an OpenAPI document, at `/openapi.json`."
    )
    yield "## Requests"
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            if method != "parameters" and not operation["summary"].startswith("Internal:"):
                yield f"### `{method.upper()} {path}`"
                who = _who_may_call(needs[method, path])
                yield f"{_text(operation['summary'])} {who}"
                yield from _operation(operation, objects, used)
    described: dict[str, str] = {}
    while pending := [name for name in used if name not in described]:
        for name in pending:
            node = objects[name]
            # A reply has all of its keys, so mark the required ones only in a closed object.
            keys = _fields("Key", node, used, is_input=node.get("additionalProperties") is False)
            described[name] = keys or f"Type: {_json_type(node, used)}."
    yield "## Objects"
    for name in sorted(described, key=_object_title):
        yield f"### {_object_title(name)}"
        yield described[name]


def pages() -> dict[Path, str]:
    blocks = {
        "file-keys.md": _file_keys(),
        "kind-keys.md": _plugin_keys("kind", dict(plugins.KINDS.working())),
        "backend-keys.md": _plugin_keys("backend", dict(plugins.BACKENDS.working())),
        "rule-keys.md": _rule_keys(),
        "commands.md": _commands(),
        "routes.md": _routes(),
    }
    notice = "<!-- `make reference` writes this page from the code. Do not edit it by hand. -->"
    return {
        ROOT / FOLDER / name: "\n\n".join([*filter(None, each), notice]) + "\n"
        for name, each in blocks.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
