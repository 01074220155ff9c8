"""Request bodies that Go reads more leniently, or refuses differently, than one would expect."""

from harness import meta


def half_of_a_surrogate_pair(case):
    for text in (r"\ud83d", r"a\ude00b", r"\ud83d\ud83d\ude00", r"\\ud83d \ud83d\u0041"):
        body = '{"metadata": {"name": "a"}, "data": {"k": "' + text + '"}}'
        case.post(case.path("configmaps?dryRun=All"), body, pick=lambda made: made["data"])


def token_request_for_another_name(case):
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    case.post(case.path("serviceaccounts/robot/token"), meta("other") | {"spec": {}})
