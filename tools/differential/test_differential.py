"""Run with `python3 -m unittest tools.differential.test_differential`."""

import unittest

from . import compare
from .fields import Json, fields_of, reachable, type_of, used
from .generate import generate, minimal
from .server import Answer

POD = type_of("v1", "Pod")


def accepted(uid: str, **spec: Json) -> Answer:
    return Answer(201, {"metadata": {"name": "web", "uid": uid, "labels": {"owner": uid}}, "spec": spec})


def refused(*fields: str) -> Answer:
    return Answer(422, {"details": {"causes": [{"field": field, "reason": "FieldValueInvalid"} for field in fields]}})


def differing(reference: Answer, candidate: Answer, **asked: Json) -> list[str]:
    sent = {"metadata": {"name": "web"}, "spec": asked}
    return [difference.field for difference in compare.in_outcome(reference, candidate, (sent, sent))]


class Generation(unittest.TestCase):
    def test_a_seed_always_gives_the_same_object(self) -> None:
        first, again, other = (generate(seed, POD, minimal("v1", "Pod")) for seed in "aab")
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_inlined_fields_belong_to_the_outer_type(self) -> None:
        self.assertIn("emptyDir", [field.name for field in fields_of("api.core.v1.Volume")])

    def test_most_of_a_pod_spec_is_reached(self) -> None:
        spec = reachable("api.core.v1.PodSpec")
        seen = set().union(*(used(generate(str(seed), POD, minimal("v1", "Pod")), POD) for seed in range(1000)))
        self.assertGreater(len(seen & spec), 0.8 * len(spec))


class Comparison(unittest.TestCase):
    def test_an_address_is_masked_only_if_the_server_chose_it(self) -> None:
        answers = accepted("uid-1", clusterIP="10.96.0.5"), accepted("uid-2", clusterIP="10.96.0.6")
        self.assertEqual(differing(*answers), [])
        self.assertEqual(differing(*answers, clusterIP="10.96.0.5"), ["spec.clusterIP"])

    def test_null_is_not_absent_and_false_is_not_zero(self) -> None:
        self.assertEqual(differing(accepted("uid-1", a=None, b=False), accepted("uid-2", b=0)), ["spec.a", "spec.b"])

    def test_a_refusal_by_one_side_is_filed_under_its_field(self) -> None:
        self.assertEqual(
            differing(refused("spec.ports[1].port"), accepted("uid-1")), ["spec.ports[].port (422, not 201)"]
        )

    def test_causes_are_counted_in_any_order(self) -> None:
        self.assertEqual(compare.in_causes(refused("a", "b"), refused("b", "a")), [])
        self.assertEqual(
            compare.in_causes(refused("a", "a"), refused("a")), [compare.Difference("a FieldValueInvalid", 2, 1)]
        )
