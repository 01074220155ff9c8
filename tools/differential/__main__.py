"""Sends generated objects of every kind to two API servers, and lists where their answers differ.

    python3 -m tools.differential KUBERNETES/kubeconfig CORACLE/kubeconfig --seed 7
    python3 -m tools.differential --feature-gates ImageVolume=true --kind Pod

A difference is shown as `reference | candidate`. Both servers get a namespace, `differential`, and objects of every
kind, so give it servers that you will throw away. Without kubeconfigs, it starts its own from the programs on PATH.
"""

import argparse
import json
import sys

from . import servers
from .report import Report
from .scenario import ROUTES, outcome, record, replay
from .server import Server


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="differential", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("reference", nargs="?", help="the kubeconfig of Kubernetes")
    parser.add_argument("candidate", nargs="?", help="the kubeconfig of `coracle up --api-only`")
    servers.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=5000, help="how many objects, spread evenly over the kinds")
    parser.add_argument("--route", choices=ROUTES, action="append", help="only this route; may be repeated")
    parser.add_argument("--kind", action="append", help="only this kind; may be repeated")
    parser.add_argument("--causes", action="store_true", help="also list the differences in the causes of a 422")
    parser.add_argument("--show", type=int, nargs="+", metavar="N", help="print only these objects, with both answers")
    parser.add_argument("--at-least", type=float, default=98, metavar="PERCENT", help="fail if fewer agree")
    return parser.parse_args()


def main() -> int:
    options = arguments()
    with servers.candidate(options) as candidate, servers.reference(options) as reference:
        return run(options, reference, candidate)


def run(options: argparse.Namespace, reference: Server, candidate: Server) -> int:
    routes = set(options.route or ROUTES)
    kinds = [kind for kind in reference.kinds() if kind.name in (options.kind or [kind.name])]
    kinds = [kind for kind in kinds if routes & {"create", "update", *kind.subresources}]
    if not kinds:
        sys.exit("the reference serves no such kind on this route")
    report = Report(options.causes)
    for number in options.show or range(options.count):
        scenario, answers = record(
            reference, kinds[number % len(kinds)], options.seed, number, routes, options.feature_gates
        )
        for index, (step, answer) in enumerate(replay(candidate, scenario)):
            report.add(number, step, outcome(answer, step["request"]))
            if options.show:
                print(f"#{number} {step['route']} {json.dumps(step['request'])}")
                for each in (answers[index], answer):
                    print(each.code, json.dumps(each.body), *each.warnings)
    print(*report.lines(), sep="\n")
    return int(report.percent_agreed() < options.at_least)


if __name__ == "__main__":
    sys.exit(main())
