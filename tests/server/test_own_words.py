"""Explanations and errors leave the user's own names as they are."""

from tests.support.waiting import until


def test_a_tenants_explanation_keeps_the_name_of_its_rule(live):
    rule = {"type": "event", "name": "workers-min_replicas", "target": 5}
    live.client.set_tenant("shards", "words", vreplicas=1, max_vreplicas=4, rules=[rule])
    try:
        until(lambda: "reads 0" in live.client.explain("shards", "words")["reasons"][0])
        assert live.client.explain("shards", "words")["reasons"][:2] == [
            "Rule workers-min_replicas reads 0 and proposes no vreplicas.",
            "vreplicas raises 0 to 1.",
        ]
    finally:
        live.client.remove_tenant("shards", "words")
