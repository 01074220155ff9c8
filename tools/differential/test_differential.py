"""Run with `python3 -m unittest tools.differential.test_differential`."""

import unittest
from random import Random

from . import compare, mask
from .fields import Json, fields_of, reachable, type_of, used
from .generate import generate
from .minimal import minimal
from .scenario import Outcome, outcome
from .server import Response

POD = type_of("v1", "Pod")


def pod(seed: str | int) -> Json:
    return generate(Random(seed), POD, minimal("v1", "Pod", "web"))


def service(uid: str, **spec: Json) -> Json:
    metadata = {"name": "web", "uid": uid, "resourceVersion": "4", "labels": {"example.com/owner": uid}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def accepted(uid: str, asked: Json = None, warnings: tuple[str, ...] = (), **spec: Json) -> Outcome:
    return outcome(Response(201, service(uid, **spec), warnings), {"metadata": {"name": "web"}, "spec": asked})


def refused(*fields: str) -> Outcome:
    causes = [{"field": field, "reason": "FieldValueInvalid", "message": "secret wording"} for field in fields]
    return outcome(Response(422, {"message": "secret wording", "details": {"causes": causes}}), {})


def differing(reference: Outcome, candidate: Outcome) -> list[str]:
    return [difference.field for difference in compare.in_code_and_body(reference, candidate)]


class Generation(unittest.TestCase):
    def test_a_seed_always_gives_the_same_object(self) -> None:
        self.assertEqual(pod("a"), pod("a"))
        self.assertNotEqual(pod("a"), pod("b"))

    def test_inlined_fields_belong_to_the_outer_type(self) -> None:
        self.assertIn("emptyDir", [field.name for field in fields_of("api.core.v1.Volume")])

    def test_most_of_a_pod_spec_is_reached(self) -> None:
        spec = reachable("api.core.v1.PodSpec")
        seen = set().union(*(used(pod(seed), POD) for seed in range(1000)))
        self.assertGreater(len(seen & spec), 0.8 * len(spec))

    def test_an_update_takes_what_varies_from_the_server_that_it_is_sent_to(self) -> None:
        request = mask.request(service("uid-1", clusterIPs=["10.96.0.5"]), [])
        other = service("uid-2", clusterIPs=["10.96.0.6"])
        self.assertEqual({"apiVersion": "v1", "kind": "Service"} | mask.resolve(request, other), other)


class Comparison(unittest.TestCase):
    def test_an_address_is_masked_only_if_the_server_chose_it(self) -> None:
        for asked, expected in (({}, []), ({"clusterIP": "10.96.0.5"}, ["spec.clusterIP"])):
            reference = accepted("uid-1", asked, clusterIP="10.96.0.5")
            self.assertEqual(differing(reference, accepted("uid-2", asked, clusterIP="10.96.0.6")), expected)

    def test_null_is_not_absent_and_false_is_not_zero(self) -> None:
        self.assertEqual(differing(accepted("uid-1", a=None, b=False), accepted("uid-2", b=0)), ["spec.a", "spec.b"])

    def test_a_refusal_by_one_side_is_filed_under_its_field(self) -> None:
        self.assertEqual(differing(refused("ports[1].port"), accepted("uid-1")), ["ports[].port FieldValueInvalid"])

    def test_causes_are_counted_in_any_order(self) -> None:
        self.assertEqual(compare.in_causes(refused("a", "b"), refused("b", "a")), [])
        self.assertEqual(
            compare.in_causes(refused("a", "a"), refused("a")), [compare.Difference("a FieldValueInvalid", 2, 1)]
        )

    def test_warnings_are_counted_and_no_wording_is_kept(self) -> None:
        warned = accepted("uid-1", warnings=("secret wording",))
        self.assertEqual(compare.in_warnings(warned, accepted("uid-2", warnings=("other",))), [])
        self.assertEqual(compare.in_warnings(warned, accepted("uid-2")), [compare.Difference("warnings", 1, 0)])
        self.assertNotIn("secret", str([warned, refused("a")]))
