"""The clock, nodes and containers."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from coracle._command import Commands
from coracle._duration import Duration, to_argument


def _pairs(flag: str, pairs: Mapping[str, object] | None) -> list[str]:
    return [f"{flag}={key}={value}" for key, value in (pairs or {}).items()]


def _setting(key: str, value: Duration | bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    is_duration = isinstance(value, timedelta) or key.partition(".")[0].endswith(("-for", "-after"))
    return to_argument(value) if is_duration else str(value)


class Simulation(Commands):
    """The methods that control the clock, the simulated nodes and the simulated containers.

    A pod is named "NAME", "NAMESPACE/NAME", "pod/NAME" or "pod/NAME -n NAMESPACE", and a node "NAME" or "node/NAME".
    Without `container`, a method acts on all of the pod's main containers.
    """

    def now(self) -> datetime:
        """The cluster's time."""
        return datetime.fromisoformat(self._json("clock")["time"].replace("Z", "+00:00"))

    def advance(self, by: Duration) -> None:
        """Advances the cluster's clock, firing each timer in turn. That includes the sleeps of a `clock`."""
        self._run("clock", "advance", "--", to_argument(by))

    def settle(self, *, quiet: Duration = "250ms", timeout: Duration = "10s") -> None:
        """Waits until the cluster is idle and nobody has written for `quiet`. A timeout's error names the writers."""
        self._run("settle", f"--quiet={to_argument(quiet)}", f"--timeout={to_argument(timeout)}")

    def wait_for_watch(self, client: str = "", *kinds: str, timeout: Duration = 30) -> None:
        """Waits until a client has an open watch on each of `kinds`, or on anything. `settle` does not wait for that.

        `client` is a user, the program in a user agent, or empty for anyone. A kind is "Pod" or "deployments.apps".
        """
        self._run("wait-for-watch", f"--timeout={to_argument(timeout)}", "--", client, *kinds)

    def add_node(
        self,
        name: str,
        *,
        zone: str = "",
        labels: Mapping[str, str] | None = None,
        taints: Iterable[str] = (),
        capacity: Mapping[str, str | int] | None = None,
    ) -> None:
        """Starts a simulated machine, and returns once its node can take pods. A taint is "KEY=VALUE:EFFECT"."""
        flags = [*_pairs("--label", labels), *_pairs("--capacity", capacity), *(f"--taint={each}" for each in taints)]
        self._run("node", "add", f"--zone={zone}", *flags, "--", name)

    def stop_node(self, name: str) -> None:
        """Stops a node as a power cut would. Its Node changes only after the node monitor's grace period."""
        self._run("node", "stop", "--", name)

    def partition_node(self, name: str) -> None:
        """Disconnects a node. Its containers keep running, but its calls fail and its watches stall."""
        self._run("node", "partition", "--", name)

    def restore_node(self, name: str) -> None:
        """Brings back a stopped or partitioned node."""
        self._run("node", "restore", "--", name)

    def remove_node(self, name: str) -> None:
        """Stops a node for good, so that it is deleted once it has been declared lost."""
        self._run("node", "remove", "--", name)

    def stop_zone(self, zone: str) -> None:
        """Stops every node of a zone at once."""
        self._run("node", "stop", f"--zone={zone}")

    def partition_zone(self, zone: str) -> None:
        """Partitions every node of a zone at once."""
        self._run("node", "partition", f"--zone={zone}")

    def restore_zone(self, zone: str) -> None:
        """Restores every node of a zone at once."""
        self._run("node", "restore", f"--zone={zone}")

    def remove_zone(self, zone: str) -> None:
        """Removes every node of a zone at once."""
        self._run("node", "remove", f"--zone={zone}")

    def crash(self, pod: str, *, container: str = "", exit_code: int = 1) -> None:
        """Ends the containers' current run with an error."""
        self._run("pod", "crash", f"--container={container}", f"--exit-code={exit_code}", "--", pod)

    def finish(self, pod: str, *, container: str = "") -> None:
        """Ends the containers' current run with code 0."""
        self._run("pod", "finish", f"--container={container}", "--", pod)

    def run_out_of_memory(self, pod: str, *, container: str = "") -> None:
        """Ends the containers' current run as OOMKilled."""
        self._run("pod", "oom", f"--container={container}", "--", pod)

    def set_ready(self, pod: str, ready: bool, *, container: str = "") -> None:
        """Sets the containers' readiness for this run and later ones."""
        self._run("pod", "ready" if ready else "unready", f"--container={container}", "--", pod)

    def add_pod_rule(
        self,
        settings: Mapping[str, Duration | bool],
        *,
        image: str = "",
        labels: str = "",
        container: str = "",
        allow_unmatched: bool = False,
    ) -> None:
        """Scripts every container that matches, now or later: {"run-for": "30s"}. `labels` is a selector.

        A rule that never matches fails the test, unless it has `allow_unmatched`.
        """
        pairs = [f"{key}={_setting(key, value)}" for key, value in settings.items()]
        flags = [f"--image={image}", f"--selector={labels}", f"--container={container}"]
        flags += ["--allow-unmatched"] if allow_unmatched else []
        self._run("pod", "rule", *flags, "--", *pairs)

    def clear_pod_rules(self) -> None:
        """Removes every rule. It then raises if one never matched."""
        self._run("pod", "clear-rules")

    def why(self, pod: str) -> dict[str, Any]:
        """What each scheduling rule says about each node: the keys are node, summary and nodes."""
        explanation: dict[str, Any] = self._json("why", pod)
        return explanation
