"""`envs` and `secrets`: the worker's variables, which SkyPilot also fills into the file."""

import re
from dataclasses import replace

from ebbtide.config.importers.building import literal
from ebbtide.config.importers.context import ImportContext, Purpose
from ebbtide.config.importers.skypilot.withholding import looks_secret, withhold
from ebbtide.config.syntax import MAX_CHARACTERS
from ebbtide.config.tree import Items, Map, MapEntry, Node, Part, Scalar, shown
from ebbtide.config.variables import VARIABLE_NAME

_REFERENCE = re.compile(rf"\$(?:({VARIABLE_NAME})|\{{({VARIABLE_NAME})\}})")
_MANAGED = re.compile(r"\A(?:secrets:)?(?:(?:personal|workspace|global)\.)?")


class Envs:
    """Owns the variables that a SkyPilot file declares, and fills them into the file."""

    def __init__(self, root: Map, context: ImportContext) -> None:
        self._context = context
        self._characters = 0
        # None means that the value comes from the environment.
        self._written: dict[str, str | None] = {}
        self.entries: dict[str, MapEntry] = {}
        """The entries of the pool's `env`."""
        for key in ("envs", "secrets"):
            entry = root.get(key)
            for name, each in self._listed(key, entry).items() if entry else ():
                secret = key == "secrets"
                self._add(_MANAGED.sub("", name) if secret else name, each, secret)

    def value(self, name: str) -> str | None:
        written = self._written.get(name, "")
        return self._context.environment[name] if written is None else written or None

    def _listed(self, key: str, entry: MapEntry) -> dict[str, MapEntry]:
        if key == "envs" or not isinstance(entry.value, Items):
            node = self._context.checker.map(Part.under(key, entry))
            return node.entries if node else {}
        entries = {}
        for item in entry.value.items:
            if isinstance(item, Scalar) and item.text:
                entries[item.text] = MapEntry(item.at, Scalar(item.at, None))
            else:
                self._context.checker.report(Part("a secret", item.at, item), "must be a name")
        return entries

    def _add(self, name: str, entry: MapEntry, secret: bool) -> None:
        context, node = self._context, entry.value
        if not re.fullmatch(VARIABLE_NAME, name):
            fix = "use letters, digits and '_'"
            context.problems.add(entry.at, f"{shown(name)} is not a variable name; {fix}")
        elif not isinstance(node, Scalar):
            self.entries[name] = entry  # The pool's own check refuses it.
        else:
            if node.text is None and name not in context.environment:
                self._unset(name, entry)
            importing = context.purpose is Purpose.IMPORT
            if importing and node.text and (secret or looks_secret(name, node.text)):
                withhold(name, entry.at, name, node.text, context)
                node = replace(node, text=None)
            self._written[name] = node.text
            if secret and (value := self.value(name)):
                context.problems.secrets.add(value)
            text = f"${{{name}}}" if node.text is None else _escaped(node.text, name == "run")
            self.entries[name] = MapEntry(entry.at, replace(node, text=text))

    def _unset(self, name: str, entry: MapEntry) -> None:
        problems = self._context.problems
        say = problems.add if self._context.purpose is Purpose.RUN else problems.warn
        say(entry.at, f"{shown(name)} has no value; set it in the environment, or write one here")
        self._context.assumed[name] = ""

    def substituted(self, root: Map) -> Map:
        """The file with its values spelt as Ebbtide's: only `${NAME}` is still to be filled in."""
        entries = {
            key: MapEntry(at, self._walk(node, (key,))) for key, (at, node) in root.entries.items()
        }
        return Map(root.at, entries)

    def _walk(self, node: Node, path: tuple[str, ...]) -> Node:
        if path[0] not in ("service", "workdir", "resources", "name"):
            return node
        if isinstance(node, Items):
            return Items(node.at, [self._walk(item, path) for item in node.items])
        if isinstance(node, Map):
            entries = {
                key: MapEntry(at, self._walk(value, (*path, key)))
                for key, (at, value) in node.entries.items()
            }
            return Map(node.at, entries)
        if node.text is None or "$" not in node.text:
            return node
        # Rules are Ebbtide's own, and may name its variables. Under `run` none is filled in.
        raw = "autoscaling_rules" in path or "run" in path
        text = self._text(node, node.text, raw, for_shell="run" in path)
        return replace(node, text=text, unquoted=False)

    def _text(self, node: Scalar, text: str, raw: bool, for_shell: bool) -> str:
        done, pending, end = [], [], 0
        for match in _REFERENCE.finditer(text):
            name = match[1] or match[2]
            if name not in self._written:
                continue
            pending.append(text[end : match.start()])
            end = match.end()
            if (value := self._written[name]) is not None:
                self._count(node, value)
                pending.append(_escaped(value, for_shell) if raw else value)
                continue
            before = _escaped("".join(pending), raw)
            if before.endswith("$"):
                message = f"a '$' cannot come right before ${name}; make it part of the variable"
                self._context.problems.add(node.at, message)
            done += [before, f"${{{name}}}"]
            pending = []
        return "".join(done) + _escaped("".join(pending) + text[end:], raw)

    def _count(self, node: Scalar, value: str) -> None:
        self._characters += len(value)
        if self._characters > MAX_CHARACTERS:
            message = f"'envs' add more than {MAX_CHARACTERS >> 20} MiB; use shorter ones"
            self._context.problems.stop(node.at, message)


def _escaped(text: str, raw: bool) -> str:
    return text if raw else literal(text)
