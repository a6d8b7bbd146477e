"""Whether a workload's own disruption budgets would allow an eviction. Pure.

The API server looks at them only after the guard. By then the guard has drained the pod, so it has
to look first.
"""

from collections.abc import Iterable, Sequence

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.kube.resources import Json
from ebbtide.kube.selector import Selector


def exhausted_budget(budgets: Iterable[Json], pod: Pod, leaving: Sequence[Pod]) -> str | None:
    """The name of a budget that forbids the eviction. A budget counts `leaving` pods as healthy."""
    for budget in budgets:
        spec, status = budget["spec"], budget.get("status", {})
        if labels.label(budget, labels.OWNER) or not _selects(spec, pod):
            continue
        if pod.ready:
            others = (each for each in leaving if each.uid != pod.uid and not each.terminating)
            spent = sum(each.ready and _selects(spec, each) for each in others)
            is_allowed = status.get("disruptionsAllowed", 0) > spent
        else:
            is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0)
            is_allowed = is_met or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        if not is_allowed and pod.phase != "Pending":
            return str(budget["metadata"]["name"])
    return None


def _selects(spec: Json, pod: Pod) -> bool:
    selector, theirs = spec.get("selector"), pod.json["metadata"].get("labels")
    return selector is not None and Selector.from_spec(selector).matches(theirs)
