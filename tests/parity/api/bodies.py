"""Request bodies that Go reads more leniently, or refuses differently, than one would expect."""

from harness import meta


def half_of_a_surrogate_pair(k):
    for text in (r"\ud83d", r"a\ude00b", r"\ud83d\ud83d\ude00", r"\\ud83d \ud83d\u0041"):
        body = '{"metadata": {"name": "a"}, "data": {"k": "' + text + '"}}'
        k.post(k.path("configmaps?dryRun=All"), body, pick=lambda made: made["data"])


def token_request_for_another_name(k):
    k.make(k.path("serviceaccounts"), meta("robot"))
    k.post(k.path("serviceaccounts/robot/token"), meta("other") | {"spec": {}})
