"""Triggers as rules. Each rule type converts its own, so none is known here by name."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ebbtide.config import plugins
from ebbtide.config.importers.building import (
    build,
    build_map,
    failing_command,
    pool_name,
    text_node,
)
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda import authentication, calculation
from ebbtide.config.importers.keda.authentication import Authentications
from ebbtide.config.importers.keda.trigger import AVERAGE, Owner, TriggerKeys
from ebbtide.config.problems import Place
from ebbtide.config.tree import Items, Node
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import DerivedRule, Rule, SignalRule, TargetRule
from ebbtide.model.trigger import FORMULA, Unsupported
from ebbtide.support.text import closest, quoted

STAND_IN_TYPE = "command"
_METRIC_TYPES = (AVERAGE, "Value", "Utilization")
_OF_THE_PODS = ("cpu", "memory")
"""The HPA reads these triggers itself, so neither a formula nor a ScaledJob can use them."""
_OF_A_PROPOSAL = ("target", "activation", "fallback", "add_holds")


class StandIn(NamedTuple):
    """The rule, always unavailable, that takes the place of a trigger which is not imported."""

    fallback: int | None
    effect: str

    def __str__(self) -> str:
        return f"until you replace the rule that stands in for it, {self.effect}"


KEEPS_COUNT = StandIn(None, "the pool cannot shrink")
ASKS_FOR_NOTHING = StandIn(0, "it starts no job")


class _Converted(NamedTuple):
    model: type[Rule]
    keys: dict[str, Any]
    trigger: TriggerKeys

    @property
    def sees_work(self) -> bool:
        """Whether the rule can be read while the pool is at zero."""
        is_read = issubclass(self.model, SignalRule) and not self.model.reads_workers
        return is_read and not self.trigger.lacks_a_value


def mappings() -> dict[str, tuple[str, type[Rule]]]:
    """The rule type for each type of trigger."""
    return {
        trigger: (name, model)
        for name, model in plugins.RULES.working()
        for trigger in vars(model).get("keda_triggers", ())
    }


def triggers_of(spec: ObjectFields) -> list[ObjectFields]:
    triggers, part = spec.maps("triggers"), spec.get("triggers")
    if part is None or (isinstance(part.node, Items) and not triggers):
        spec.missing("triggers")
    return triggers


class Rules:
    """Owns the rules that one pool's triggers have become, and their names."""

    def __init__(
        self,
        owner: Owner,
        authentications: Authentications | None = None,
        common: Mapping[str, object] | None = None,
        stand_in: StandIn = KEEPS_COUNT,
    ) -> None:
        """`common` has keys for each rule that takes them."""
        self.nodes: list[Node] = []
        self.schedules = 0
        """How many of the rules only set bounds, and take no reading."""
        self._sees_work = False
        self._owner = owner
        self._authentications = authentications or Authentications((), owner.batch)
        self._common = common or {}
        self._stand_in = stand_in
        self._mappings = mappings()
        self._names: set[str] = set()

    def add_triggers(
        self, triggers: Sequence[ObjectFields], formula: ObjectFields | None = None
    ) -> None:
        inputs = [t for t in triggers if formula and t.text("type") not in _OF_THE_PODS]
        for trigger, converted in self._convert_all([t for t in triggers if t not in inputs]):
            self._add_or_stand_in(trigger, converted)
        if formula:
            self._add_formula(formula, inputs)

    def add_combined(
        self, triggers: Sequence[ObjectFields], strategy: ObjectFields, most: int
    ) -> None:
        """Adds a ScaledJob's triggers, and the formula by which KEDA makes one count of them."""
        mode = strategy.choice(calculation.KEY, calculation.MODES, "max")
        pairs = self._convert_all(triggers)
        rules = [each for _, each in pairs if each]
        inputs = [each for each in rules if each.keys.get("target")]
        if mode != "max" and rules[1:] and len(inputs) < len(rules):
            message = "covers only triggers with a target; another wins if it proposes more"
            strategy.warn(calculation.KEY, message)
        targets = [each.keys["target"] for each in inputs]
        is_combined = calculation.differs(mode, targets)
        names = [str(each.keys["name"] or each.keys["type"]) for each in inputs]
        if is_combined and not calculation.fits(mode, names, targets):
            message = "is ignored: there are too many triggers, so the largest proposal wins"
            strategy.warn(calculation.KEY, message)
            is_combined = False
        if is_combined:
            for each, name in zip(inputs, names, strict=True):
                each.keys.update(name=name, target=None)
        for pair in pairs:
            self._add_or_stand_in(*pair)
        if is_combined:
            # Rules that had the same name have now been numbered.
            names = [each.keys["name"] for each in inputs]
            keys = {
                "type": self._mappings[FORMULA][0],
                "name": self._name("jobs"),
                "expression": calculation.expression(mode, names, targets, most),
                "target": 1,
                "fallback": 0,
            }
            self.nodes.append(_node(keys, strategy.at(calculation.KEY), {}))

    def leave_out(self, name: str, subject: str, reason: str, at: Place) -> None:
        """Warns of something that no rule can read, and adds a stand-in for it."""
        message = f"{subject} is not imported: {reason}; {self._stand_in}"
        self._owner.object.checker.problems.warn(at, message)
        self.add_stand_in(name, f"{pool_name(name, ())} was not imported; replace this rule", at)

    def keep_count(self, scaler: str) -> None:
        why = f"scaling in was off in {scaler}; remove this rule to allow it"
        self.add_stand_in("no-scale-in", why, self._owner.object.node.at)

    def add_stand_in(self, name: str, why: str, at: Place) -> None:
        keys = {
            "type": STAND_IN_TYPE,
            "name": self._name(name),
            "run": failing_command(why),
            "target": 1,
            "interval": "1h",
            "fallback": self._stand_in.fallback,
        }
        self.nodes.append(_node(keys, at, {}))

    def warn_if_never_wakes(self, minimum: int, maximum: int, is_service: bool = False) -> None:
        if not maximum:
            cause = "its maximum is 0"
        elif minimum or is_service or self._sees_work:
            return
        elif not self.schedules:
            cause = "it has no minimum, and none of its rules can see work arrive"
        else:
            if len(self.nodes) > self.schedules:
                self._owner.object.warn(
                    "gives a pool that only its cron windows can wake from zero"
                )
            return
        self._owner.object.warn(f"gives a pool that could never wake from zero: {cause}")

    def _convert_all(
        self, triggers: Sequence[ObjectFields]
    ) -> list[tuple[ObjectFields, _Converted | None]]:
        return [(trigger, self._convert(trigger, self._owner)) for trigger in triggers]

    def _add_or_stand_in(self, trigger: ObjectFields, converted: _Converted | None) -> None:
        if converted:
            self._add(converted, trigger.part.at)
            self._sees_work |= converted.sees_work
            return
        kind = pool_name(trigger.text("type"), ())
        why = f"the KEDA trigger {kind} was not imported; replace this rule"
        self.add_stand_in(trigger.text("name", kind), why, trigger.part.at)

    def _add_formula(self, formula: ObjectFields, triggers: list[ObjectFields]) -> None:
        """Imports the formula with its triggers, or neither, since they mean nothing alone."""
        formula.accept_rest()
        owner, warn = self._owner._replace(under_formula=True), formula.checker.problems.warn
        inputs = [(trigger, self._convert(trigger, owner)) for trigger in triggers]
        try:
            if (result := self._formula(formula)) is None:
                return
            read = self._inputs(result, {trigger.text("name"): each for trigger, each in inputs})
        except Unsupported as reason:
            message = f"{FORMULA!r} is not imported, nor are its triggers: {reason}"
            warn(formula.part.at, f"{message}; {self._stand_in}")
            why = "the KEDA formula was not imported; replace this rule"
            self.add_stand_in("formula", why, formula.part.at)
            return
        for trigger, converted in inputs:
            if converted and trigger.text("name") in read:
                converted.keys.update(dict.fromkeys(_OF_A_PROPOSAL))
                self._add(converted, trigger.part.at)
            elif converted:
                warn(trigger.part.at, "this trigger is left out: the formula does not read it")
        self._add(result, formula.part.at)
        self._sees_work |= all(
            each and each.sees_work for trigger, each in inputs if trigger.text("name") in read
        )

    def _formula(self, formula: ObjectFields) -> _Converted | None:
        if FORMULA not in self._mappings:
            raise Unsupported("no rule computes a formula")
        metric_type = formula.choice("metricType", _METRIC_TYPES, AVERAGE)
        keys = TriggerKeys(FORMULA, metric_type, formula, authentication.NONE, self._owner)
        keys.text("metricType")
        return self._mapped(keys, formula)

    def _inputs(
        self, formula: _Converted, triggers: Mapping[str, _Converted | None]
    ) -> Collection[str]:
        """Returns the triggers that the formula reads. Each must become a rule of that name."""
        rule = formula.model.model_construct(**formula.keys)
        names = rule.inputs() if isinstance(rule, DerivedRule) else triggers.keys()
        for name in sorted(names):
            if name not in triggers:
                raise Unsupported(f"it reads {quoted(name)}, which is none of its triggers")
            converted = triggers[name]
            if not (converted and issubclass(converted.model, SignalRule)):
                raise Unsupported(f"its trigger {quoted(name)} gives no reading here")
            if not issubclass(converted.model, TargetRule):
                raise Unsupported(f"the rule for {quoted(name)} would propose a count of its own")
            if pool_name(name, self._names) != name:
                raise Unsupported(f"no rule can be named {quoted(name)}; rename the trigger")
        return names

    def _convert(self, trigger: ObjectFields, owner: Owner) -> _Converted | None:
        """Returns None after reporting an error, or warning that the trigger is unsupported."""
        kind, name = trigger.required("type"), trigger.text("name")
        trigger.get("useCachedMetrics")  # Ebbtide always caches between polls.
        usual = "Utilization" if kind in _OF_THE_PODS else AVERAGE
        metric_type = trigger.choice("metricType", _METRIC_TYPES, usual)
        (metadata := trigger.map("metadata")).accept_rest()
        reference = trigger.map("authenticationRef")
        scope = reference.choice("kind", authentication.KINDS, authentication.NAMESPACED)
        source = reference.text("name")
        try:
            if kind not in self._mappings:
                meant = closest(kind, self._mappings, cutoff=0.85)
                raise Unsupported("no rule reads it" + (f" (is it {meant!r}?)" if meant else ""))
            if kind in _OF_THE_PODS and owner.object.kind == "ScaledJob":
                raise Unsupported("KEDA does not read it for a ScaledJob")
            found = authentication.NONE
            if source:
                found = self._authentications.find(scope, source, owner.object)
            converted = self._mapped(
                TriggerKeys(kind, metric_type, metadata, found, owner), metadata
            )
        except Unsupported as reason:
            message = f"the {quoted(kind)} trigger is not imported: {reason}"
            message += "" if owner.under_formula else f"; {self._stand_in}"
            trigger.checker.problems.warn(trigger.part.at, message)
            return None
        if converted and name:
            converted.keys["name"] = name
        return converted

    def _mapped(self, trigger: TriggerKeys, metadata: ObjectFields) -> _Converted | None:
        name, model = self._mappings[trigger.type]
        checker = metadata.checker
        try:
            keys = {"type": name, "name": None, **model.from_keda(trigger)}
        except SettingError as error:
            checker.report(metadata.part.find(error.path), str(error))
            return None
        except Unsupported:
            raise
        except Exception as error:
            # Leave out the exception's text, which may hold a secret.
            raised = f"{model.__name__} raised {type(error).__name__}"
            checker.report(metadata.part, f"cannot be imported: {raised}; report this bug")
            return None
        if not trigger.heeds_metric_type:
            raise Unsupported(f"its 'metricType' is not {AVERAGE}, so its target is not per worker")
        for key, value in self._common.items():
            if key in model.model_fields:
                keys.setdefault(key, value)
        return _Converted(model, trigger.with_references(model, keys), trigger)

    def _add(self, converted: _Converted, at: Place) -> None:
        converted.trigger.give_warnings()
        self.schedules += not issubclass(converted.model, SignalRule)
        if name := converted.keys["name"]:
            converted.keys["name"] = self._name(str(name))
        self.nodes.append(_node(converted.keys, at, converted.trigger.places))

    def _name(self, preferred: str) -> str:
        self._names.add(name := pool_name(preferred, self._names))
        return name


def _node(value: object, at: Place, places: Mapping[str, Place]) -> Node:
    if isinstance(value, Mapping):
        kept = {key: _node(item, at, places) for key, item in value.items() if item is not None}
        return build_map(kept, at)
    if isinstance(value, list | tuple):
        return Items(at, [_node(item, at, places) for item in value])
    if isinstance(value, bool):
        return build(str(value).lower(), at)
    if isinstance(value, int | float):
        return build(value, at)
    return text_node(str(value), places.get(str(value), at))
