"""APIServices, which only the leader checks."""

from collections.abc import Callable

from harness.kubectl import condition
from harness.server_pair import FOLLOWER, LEADER, ServerPair, named
from harness.waiting import eventually

API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


def wait_for_reason(pair: ServerPair, reason: str) -> None:
    def has_reason() -> bool:
        api_service = pair.call(FOLLOWER, "GET", f"{API_SERVICES}/v1.example.com")
        return "conditions" in api_service["status"] and condition(api_service, "Available")["reason"] == reason

    eventually(f"the reason is {reason}", has_reason)


def test_the_next_leader_goes_on_checking_api_services(start: Callable[[], ServerPair]) -> None:
    pair = start()
    spec = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "extension"}, "insecureSkipTLSVerify": True}
    pair.call(FOLLOWER, "POST", API_SERVICES, named("v1.example.com", spec=spec))
    wait_for_reason(pair, "ServiceNotFound")
    assert pair.call(FOLLOWER, "GET", "/apis")["groups"][-1]["name"] == "example.com"

    pair.kill(LEADER)
    eventually("the follower leads", lambda: pair.leader() == FOLLOWER)
    service = named("extension", spec={"ports": [{"port": 80}]})
    pair.call(FOLLOWER, "POST", "/api/v1/namespaces/default/services", service)
    wait_for_reason(pair, "ServicePortError")
