"""The public interface, as a line for each fact. `make interface` records it."""

import inspect
from importlib import import_module

import click

from ebbtide.cli import main
from ebbtide.config.schema import schema
from ebbtide.model.settings import Settings
from tests.support.routes import ROUTES

MODULES = "ebbtide", "ebbtide.worker", "ebbtide.resources", "ebbtide.dask", "ebbtide.spark"
PUBLIC_ROUTES = [each for each in ROUTES if not each.summary.startswith("Internal:")]


def commands(group=main):
    for name, command in group.commands.items():
        yield name, command
        if isinstance(command, click.Group):
            yield from ((f"{name} {inner}", each) for inner, each in commands(command))


def options(command):
    return {o for p in command.params for o in (*p.opts, *p.secondary_opts) if o.startswith("--")}


def keys(node, definitions, path=""):
    """Such as `pools.*[kind=jobs].mode`."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        others = dict(definitions)  # A definition may contain itself.
        yield from keys(others.pop(node["$ref"].rpartition("/")[2], None), others, path)
    if {"secret", "file"} <= node.get("properties", {}).keys():
        path = ".CREDENTIAL"  # The same in a hundred places.
    for name, inner in node.get("properties", {}).items():
        if inner is not True:
            yield f"{path}.{name}"
            yield from keys(inner, definitions, f"{path}.{name}")
    for inner in (*node.get("anyOf", ()), *node.get("allOf", ()), node.get("items")):
        yield from keys(inner, definitions, path)
    for inner in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
        yield from keys(inner, definitions, f"{path}.*")
    if "if" in node:
        [(key, choice)] = node["if"]["properties"].items()
        value = choice.get("const") or choice["enum"][0]
        yield from keys(node["then"], definitions, f"{path}[{key}={value}]")


def names(path, thing):
    yield path
    if inspect.isclass(thing):
        own = [each for each in thing.__mro__ if each.__module__.startswith("ebbtide")]
        for name in {n for each in own for n in (*vars(each), *inspect.get_annotations(each))}:
            if not name.startswith(("_", "model_")) and name not in vars(Settings):
                yield from names(f"{path}.{name}", getattr(thing, name, None))
        thing = thing.__init__
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        given = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        for place, each in enumerate(given, 1):
            marks = {each.KEYWORD_ONLY: "", each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}
            where = marks.get(each.kind, f"{place}: ")
            yield f"{path}({where}{each.name})"


def facts():
    whole = schema()
    found = {f"key {each[1:]}" for each in keys(whole, whole["$defs"])}
    found |= {f"route {each.method} {each.path}" for each in PUBLIC_ROUTES}
    for name, command in commands():
        found |= {f"command {name}", *(f"command {name} {each}" for each in options(command))}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            found |= {f"python {each}" for each in names(f"{module.__name__}.{name}", thing)}
    return found


if __name__ == "__main__":
    print("\n".join(sorted(facts())))
