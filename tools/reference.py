"""Writes the manual's reference of keys, commands and routes from the code.

`make reference` runs it. The text comes from the settings' docstrings, the commands' help and the
OpenAPI document, so change it there.
"""

import inspect
import json
import os
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ebbtide.api.callers import Permission, Role
from ebbtide.cli import main
from ebbtide.config import plugins
from ebbtide.config.controller import ControllerSettings
from ebbtide.config.schema import schema
from ebbtide.kinds.jobs.values import JobState
from ebbtide.model import units
from ebbtide.model.credentials import Referable, SecretRef
from ebbtide.model.described import descriptions
from ebbtide.model.pool import PoolSettings
from ebbtide.model.profile import NamedProfile
from ebbtide.model.signal import PolledRule, Rule
from ebbtide.server import api, openapi
from ebbtide.signals._common.tls import ClientTls, Tls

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
# The keys of these base classes get one section, to which each subclass links.
_SHARED_KEYS = {
    "ServerSource": "Server keys",
    "HttpSource": "HTTP keys",
    "RedisSource": "Redis keys",
    "AwsSource": "AWS keys",
    "UsageRule": "Usage keys",
    "WaitSettings": "Target wait keys",
    "EngineSettings": "Engine keys",
}
_COMMON_OPTIONS = "--url", "--state", "--team", "--json", "--backend"
# These keys of the API name a thing or its state, and need no description.
_PLAIN_NAMES = {"name", "id", "team", "project", "task_definition", "pool", "group", "kind"}
_PLAIN_NAMES |= {"backend", "type", "state", "role", "host", "port", "pid"}

Row = tuple[str, ...]
Json = dict[str, Any]
Model = type[BaseModel]


class Key(NamedTuple):
    name: str
    type: str
    default: str
    meaning: str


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


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {each}" for each in items)


def _joined(words: Iterable[str], last: str = "and") -> str:
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def _codes(names: Iterable[object], last: str = "and") -> str:
    return _joined((f"`{name}`" for name in names), last)


def _section_link(text: str, heading: str) -> str:
    return f"[{text}](#{heading.lower().replace(' ', '-')})"


def _meaning(docstring: str | None, subject: str) -> str:
    if not (text := _text(docstring)):
        raise ValueError(f"{subject} has no description; give it one in the code")
    return text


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
    if _is_a(annotation, Tls):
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
    value = None if field.default_factory else field.default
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


def _inner_models(annotation: Any, key: str) -> Iterator[tuple[str, Model]]:
    """The maps below a key, other than those that have a section of their own."""
    for each, _ in _alternatives(annotation):
        origin, arguments = get_origin(each), get_args(each)
        if _is_a(origin, Mapping):
            yield from _inner_models(arguments[1], f"{key}.NAME")
        elif origin in (tuple, list):
            yield from _inner_models(arguments[0], f"{key}[]")
        elif _is_a(each, BaseModel) and not _is_a(each, Tls) and not _is_a(each, Rule):
            yield key, each


def _rows(model: Model, prefix: str = "", listed: dict[Model, str] | None = None) -> Iterator[Key]:
    """`listed` has the maps whose keys are in the table already, and the key of each."""
    texts, listed = descriptions(model), {} if listed is None else listed
    for name, field in model.model_fields.items():
        alternatives = _alternatives(field.annotation, tuple(field.metadata))
        type_name = " or ".join(dict.fromkeys(_type_name(*each) for each in alternatives))
        key, meaning = prefix + name, _meaning(texts.get(name), f"{model.__name__}.{name}")
        below: list[Key] = []
        for path, inner in _inner_models(field.annotation, key):
            if (first := listed.setdefault(inner, path)) == path:
                below += _rows(inner, f"{path}.", listed)
            else:
                meaning += f" The keys are those of `{first}`."
        yield Key(f"`{key}`", type_name, _default(field, type_name), meaning)
        yield from below


def _keys(*rows: Iterable[Key]) -> str:
    return _table(("Key", "Type", "Default", "Meaning"), (row for each in rows for row in each))


def _own_keys(model: Model, root: Model, sections: Mapping[Model, str]) -> Iterator[str]:
    """The keys that a model adds or changes, and links to the sections that have the rest."""
    bases = [base for base in reversed(model.__mro__[1:]) if base in sections]
    inherited = {row.name: row for base in (root, *bases) for row in _rows(base)}
    if bases:
        links = (_section_link(sections[base], sections[base]) for base in bases)
        yield f"See {_joined(links)} for more keys."
    own, defaults = [], []
    for row in _rows(model):
        if (other := inherited.get(row.name)) != row:
            if other and row.default and other._replace(default=row.default) == row:
                defaults.append(f"The default {row.name} is {row.default}.")
            else:
                own.append(row)
    yield _keys(own)
    yield " ".join(defaults)
    if not (bases or own or defaults):
        yield "It has no keys of its own."


def _shared_bases(models: Iterable[Model]) -> dict[Model, str]:
    bases = {base.__name__: base for model in models for base in model.__mro__}
    return {bases[name]: heading for name, heading in _SHARED_KEYS.items() if name in bases}


def _shared_sections(models: Mapping[str, Model], root: Model) -> Iterator[str]:
    shared = _shared_bases(models.values())
    for base, heading in shared.items():
        users = (name for name, model in models.items() if issubclass(model, base))
        yield f"## {heading}"
        yield f"These keys belong to {_codes(users)}."
        yield from _own_keys(base, root, shared)


def _loader_rows(properties: Json, **types: str) -> Iterator[Key]:
    """The keys that the loader reads itself, and that therefore belong to no model."""
    for name, type_name in types.items():
        default = properties[name].get("default")
        shown = "required" if name == "pools" else f"`{default}`" if default else ""
        yield Key(f"`{name}`", type_name, shown, _meaning(properties[name]["description"], name))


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
    sections = _shared_bases(models.values()) | {model: name for name, model in models.items()}
    for name, path in _EXPLAINED_IN.items():
        if name in models:
            title = (ROOT / path).read_text().partition("\n")[0].removeprefix("# ")
            yield f"## {name}"
            yield f"This {noun} is explained in {_link(title, path)}."
            yield from _own_keys(models[name], PoolSettings, sections)
    assert models.keys() <= _EXPLAINED_IN.keys(), f"name the page that explains each {noun}"
    yield from _shared_sections(models, PoolSettings)


def _has_plain_tls(rule: Model) -> bool:
    field = rule.model_fields.get("tls")
    return field is not None and any(each is Tls for each, _ in _alternatives(field.annotation))


def _rule_keys() -> Iterator[str]:
    rules = dict(sorted(plugins.RULES.working()))
    common, shared = PolledRule.model_fields, _shared_bases(rules.values())
    yield "# Keys of each rule"
    yield (
        f"{_link('Rules', 'docs/concepts/rules.md')} explains how rules decide a pool's size. "
        f"The types of rule are {_joined(_section_link(f'`{name}`', name) for name in rules)}."
    )
    yield "## Common keys"
    yield _keys(_rows(PolledRule))
    for name, model in rules.items():
        yield f"## {name}"
        yield _meaning((model.__doc__ or "").split("\n\n")[0], f"the rule {name}")
        if lacking := [key for key in common if key not in model.model_fields]:
            yield f"The rule has the [common keys](#common-keys) except {_codes(lacking)}."
        yield from _own_keys(model, PolledRule, shared)
    yield from _shared_sections(rules, PolledRule)
    yield "## TLS"
    fewer = (name for name, model in rules.items() if _has_plain_tls(model))
    lacking = [key for key in ClientTls.model_fields if key not in Tls.model_fields]
    yield (
        f"These keys go under a rule's `tls`. The rules {_codes(fewer)} do not take "
        f"{_codes(lacking, 'or')}."
    )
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


def _options(context: click.Context) -> dict[str, str]:
    """The line that describes each option of a command, by the option's first flag."""
    lines = {}
    for option in context.command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            extra = option.get_help_extra(context)
            flags = record[0].replace("|", ", ").replace("INTEGER RANGE", "INTEGER")
            meaning = _meaning(option.help, f"{context.command_path} {flags}")
            default = f" The default is `{extra['default']}`." if "default" in extra else ""
            required = " (required)" if option.required else ""
            lines[option.opts[0]] = f"`{flags}`{required}: {meaning}{default}"
    return lines


def _command(context: click.Context, common: Mapping[str, str]) -> Iterator[str]:
    command, name = context.command, context.command_path.removeprefix("ebbtide ")
    options = _options(context)
    shared = [flag for flag, line in common.items() if options.get(flag) == line]
    own = [line for flag, line in options.items() if flag not in shared]
    # The first piece is click's "[OPTIONS]".
    arguments = command.collect_usage_pieces(context)[1:]
    flags = [*(f"[{flag}]" for flag in shared), *(["[OPTIONS]"] if own else [])]
    yield f"{'##' if ' ' not in name else '###'} {name}"
    yield f"`{' '.join((context.command_path, *flags, *arguments))}`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        is_verbatim = paragraph.startswith("\b")
        yield f"```text{paragraph[1:]}\n```" if is_verbatim else _meaning(paragraph, name)
    yield _list(own)


def _commands() -> Iterator[str]:
    root = click.Context(main, info_name="ebbtide")
    contexts = list(_subcommands(root))
    options = [_options(context) for context in contexts]
    # A command that gives one of these flags another meaning lists it among its own.
    common = {
        flag: statistics.mode(each[flag] for each in options if flag in each)
        for flag in _COMMON_OPTIONS
    }
    names = [str(context.info_name) for context in contexts if context.parent is root]
    yield "# Commands"
    yield f"The commands are {_joined(_section_link(f'`{name}`', name) for name in names)}."
    yield (
        "A command exits with 0 for success, 2 for bad input and 1 for any other failure. "
        "`FILE` is `ebbtide.yaml` unless you name another file. `ebbtide --version` prints the "
        "version, and `ebbtide COMMAND --help` prints what this page says of a command."
    )
    yield "## Common options"
    yield (
        "A command takes those of these options that its usage line shows. "
        f"{_link('Running the controller', 'docs/guides/controller.md')} explains how commands "
        "find the controller."
    )
    yield _list(common.values())
    for context in contexts:
        yield from _command(context, common)


# Routes


class _Objects:
    """Names the types in the OpenAPI document, and remembers the objects that it has linked to."""

    def __init__(self, schemas: Json) -> None:
        self.schemas = schemas
        self.linked: dict[str, None] = {}

    def resolve(self, reference: Json) -> Json:
        return dict(self.schemas[reference["$ref"].rpartition("/")[2]])

    def link(self, name: str) -> str:
        self.linked[name] = None
        return _section_link(_object_title(name), _object_title(name))

    def type_of(self, node: Json) -> str:
        if "$ref" in node:
            return self.link(node["$ref"].rpartition("/")[2])
        if choices := node.get("anyOf") or node.get("oneOf"):
            return _joined(dict.fromkeys(self.type_of(each) for each in choices), "or")
        if node.get("enum") == self.schemas["JobState"]["enum"]:
            return self.link("JobState")
        if "enum" in node or "const" in node:
            return _codes(node.get("enum") or [node["const"]], "or")
        if node.get("items"):
            return f"list of {self.type_of(node['items'])}"
        if isinstance(values := node.get("additionalProperties"), dict) and values:
            return f"map of {self.type_of(values)}"
        types = node.get("type", "any")
        return _joined(types, "or") if isinstance(types, list) else str(types)

    def fields(self, node: Json, *, is_input: bool) -> str:
        """The keys that have no description share the first line."""
        plain, described = [], []
        for name, each in node["properties"].items():
            type_name = self.type_of(each)
            if is_input and name in node.get("required", ()):
                type_name += ", required"
            elif is_input:
                type_name = type_name.removesuffix(" or null")
            key, text = f"`{name}` ({type_name})", each.get("description")
            holds_objects = "](#" in type_name
            if not text and (name in _PLAIN_NAMES or holds_objects):
                plain.append(key)
            else:
                subject = f"{node['title']}.{name}"
                described.append(f"{key}: {_meaning(text, subject)}")
        return _list([_joined(plain), *described] if plain else described)

    def describe(self, name: str) -> Iterator[str]:
        node = self.schemas[name]
        if "enum" in node:
            yield f"The value is {_codes(node['enum'], 'or')}."
            return
        if name == "Profile":
            yield "The keys are those of [a profile in the file](file-keys.md#profiles)."
            return
        keys = node["properties"]
        if base := self._base_of(name):
            yield f"The object has the keys of {self.link(base)}, and these:"
            inherited = self.schemas[base]["properties"]
            keys = {key: each for key, each in keys.items() if key not in inherited}
        # A reply has all of its keys, so mark the required ones only in a closed object.
        is_closed = node.get("additionalProperties") is False
        yield self.fields(node | {"properties": keys}, is_input=is_closed)

    def _base_of(self, name: str) -> str | None:
        """Finds another object that has several keys, all of which this one has too."""
        keys = self.schemas[name]["properties"].items()
        for other, node in self.schemas.items():
            if len(theirs := node.get("properties", {}).items()) > 3 and theirs < keys:
                return other
        return None


def _object_title(name: str) -> str:
    """Objects that share a class name are prefixed with their whole module path."""
    return " ".join(name.split("__")[-3:])


def _operation(operation: Json, who: str, objects: _Objects) -> Iterator[str]:
    sentences = [_meaning(operation["summary"], operation["operationId"]), who]
    if content := operation["responses"]["200"].get("content"):
        reference = content["application/json"]["schema"]
        if objects.resolve(reference)["properties"]:
            sentences.append(f"Reply: {objects.type_of(reference)}.")
    yield " ".join(filter(None, sentences))
    parameters = operation.get("parameters", ())
    query = {
        p["name"]: p["schema"] for p in parameters if p["in"] == "query" and p["name"] != "team"
    }
    node = {"title": operation["operationId"], "properties": query}
    if body := operation.get("requestBody"):
        node = objects.resolve(body["content"]["application/json"]["schema"])
    yield objects.fields(node, is_input=True)


def _who_may_call(needs: Permission) -> str:
    if needs is Permission.WORK:
        return "A worker calls this route with its own token."
    if role := next((each for each in Role if each.may(needs)), None):
        return "" if role is Role.VIEWER else f"Role: `{role}`."
    return "Only the administrator may call this route."


def _routes() -> Iterator[str]:
    table = list(api.table())
    needs = {(route.method.lower(), route.path): route.needs for route in table}
    document = openapi.document(table)
    # The document spells out a job's states wherever they occur.
    job_state = {"JobState": {"enum": list(get_args(JobState))}}
    objects = _Objects(document["components"]["schemas"] | job_state)
    yield "# Routes"
    yield (
        f"{_link('The HTTP API', 'docs/reference/api.md')} explains tokens, paging and errors. "
        "A running controller serves the same facts as an OpenAPI document, at `/openapi.json`."
    )
    yield (
        "The keys under a POST or a PUT go in its JSON body, and those under another method go in "
        "its query. A team's token needs at least "
        "the role that the route names, or else `viewer`. Times are in seconds since the epoch, "
        "and durations are in seconds."
    )
    yield "## Requests"
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            if method != "parameters" and not operation["summary"].startswith("Internal:"):
                yield f"### `{method.upper()} {path}`"
                yield from _operation(operation, _who_may_call(needs[method, path]), objects)
    described: dict[str, list[str]] = {}
    while pending := [name for name in objects.linked if name not in described]:
        described |= {name: list(objects.describe(name)) for name in pending}
    yield "## Objects"
    for name in sorted(described, key=_object_title):
        yield f"### {_object_title(name)}"
        yield from described[name]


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
