"""Two API servers on one prefix of an etcd cluster."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from harness.kubectl import Kubectl
from harness.waiting import TIMEOUT_SECONDS, eventually
from tools.robustness.connection import RequestError
from tools.robustness.replicated import Etcd, Replicas
from tools.robustness.rest import RestClient

LEADER, FOLLOWER = 0, 1
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def named(name: str, **more: Any) -> dict[str, Any]:
    return {"metadata": {"name": name}, **more}


def revision(of: Any) -> int:
    return int(of["metadata"]["resourceVersion"])


class ServerPair(Replicas):
    def __init__(self, folder: Path, etcd: Etcd, prefix: str, flags: Sequence[str], urls: dict[int, str]) -> None:
        """`urls` maps a server's index to the URL by which it reaches etcd, in place of the members' own."""
        self.etcd = etcd
        self.prefix = prefix
        ways = [[urls[index]] if index in urls else [] for index in (LEADER, FOLLOWER)]
        super().__init__(folder, [[*etcd.flags(prefix, way), *flags] for way in ways])

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        logs = [self.log(index).read_text() for index in (LEADER, FOLLOWER) if self.log(index).exists()]
        for index, log in enumerate(logs):
            print(f"--- server {index}", *log.splitlines()[-25:], sep="\n")
        assert not any("panicked at" in log for log in logs)

    def connect(self, index: int) -> RestClient:
        return RestClient(self.addresses[index], self.credentials, TIMEOUT_SECONDS)

    def once(self, index: int, method: str, path: str, body: Any = None) -> Any:
        with closing(self.connect(index)) as rest:
            return rest.call(method, path, body)

    def refusal(self, index: int, method: str, path: str, body: Any = None) -> RequestError | None:
        try:
            self.once(index, method, path, body)
        except RequestError as error:
            return error
        return None

    def call(self, index: int, method: str, path: str, body: Any = None) -> Any:
        """Sends a request. Retries while the server is down or answers 503, which both mean that nothing was done."""

        def answered() -> list[Any]:
            self.check()
            try:
                return [self.once(index, method, path, body)]
            except RequestError as error:
                if error.code != 503 and error.reason != "ConnectionRefusedError":
                    raise
                return []

        return eventually(f"{method} {path} is answered", answered)[0]

    def put(self, index: int, name: str, **data: str) -> Any:
        """Creates a ConfigMap, however many tries it takes."""

        def created() -> Any:
            self.refusal(index, "POST", CONFIG_MAPS, named(name, data=data))
            with suppress(RequestError):
                return self.once(index, "GET", f"{CONFIG_MAPS}/{name}")

        return eventually(f"{name} is created", created)

    def names(self, index: int, path: str = CONFIG_MAPS) -> list[str]:
        return [each["metadata"]["name"] for each in self.call(index, "GET", path)["items"]]

    def watch(self, index: int, after: int, path: str = CONFIG_MAPS) -> Iterator[tuple[str, str]]:
        with closing(self.connect(index)) as rest:
            for event in rest.events(f"{path}?watch=true&resourceVersion={after}"):
                yield event["type"], event["object"]["metadata"]["name"]

    def kubectl(self, index: int) -> Kubectl:
        return Kubectl(self.dirs[index] / "kubeconfig", self.dirs[index] / "cache")

    def stored(self, key: str) -> str:
        return self.etcd.etcdctl("get", f"{self.prefix}/{key}", "--print-value-only").removesuffix("\n")

    def keys(self, under: str) -> list[str]:
        return self.etcd.etcdctl("get", f"{self.prefix}/{under}", "--prefix", "--keys-only").split()

    def etcd_revision(self) -> int:
        return int(json.loads(self.etcd.etcdctl("get", "none", "--write-out=json"))["header"]["revision"])

    def leader(self) -> int:
        return self.addresses.index(eventually("a server writes", lambda: self.stored("writer")))
