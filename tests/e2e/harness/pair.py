"""Two API servers on one prefix of an etcd cluster."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from harness.kubectl import Kubectl
from harness.waiting import PATIENCE_SECONDS, eventually
from tools.robustness.connection import Refused
from tools.robustness.replicated import Etcd, Replicas
from tools.robustness.rest import Rest

WRITER, FOLLOWER = 0, 1
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def named(name: str, **more: Any) -> dict[str, Any]:
    return {"metadata": {"name": name}, **more}


def revision(of: Any) -> int:
    return int(of["metadata"]["resourceVersion"])


class Pair(Replicas):
    def __init__(self, folder: Path, etcd: Etcd, prefix: str, flags: Sequence[str], urls: dict[int, str]) -> None:
        """`urls` gives a server another way to etcd."""
        self.etcd, self.prefix = etcd, prefix
        ways = [[urls[index]] if index in urls else [] for index in (WRITER, FOLLOWER)]
        super().__init__(folder, [[*etcd.flags(prefix, way), *flags] for way in ways])

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        logs = [self.log(index).read_text() for index in (WRITER, FOLLOWER) if self.log(index).exists()]
        for index, log in enumerate(logs):
            print(f"--- server {index}", *log.splitlines()[-25:], sep="\n")
        assert not any("panicked at" in log for log in logs)

    def connect(self, index: int) -> Rest:
        return Rest(self.addresses[index], self.credentials, PATIENCE_SECONDS)

    def once(self, index: int, method: str, path: str, body: Any = None) -> Any:
        with closing(self.connect(index)) as rest:
            return rest.call(method, path, body)

    def refusal(self, index: int, method: str, path: str, body: Any = None) -> Refused | None:
        try:
            self.once(index, method, path, body)
        except Refused as refused:
            return refused
        return None

    def call(self, index: int, method: str, path: str, body: Any = None) -> Any:
        """Asks again while the server is away, or says that it did nothing."""

        def answered() -> list[Any]:
            self.check()
            try:
                return [self.once(index, method, path, body)]
            except Refused as refused:
                if refused.code != 503 and refused.reason != "ConnectionRefusedError":
                    raise
                return []

        return eventually(f"{method} {path} is answered", answered)[0]

    def put(self, index: int, name: str, **data: str) -> Any:
        """Creates a ConfigMap, however many tries it takes."""

        def created() -> Any:
            self.refusal(index, "POST", CONFIG_MAPS, named(name, data=data))
            with suppress(Refused):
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
        return self.etcd.control("get", f"{self.prefix}/{key}", "--print-value-only").removesuffix("\n")

    def keys(self, under: str) -> list[str]:
        return self.etcd.control("get", f"{self.prefix}/{under}", "--prefix", "--keys-only").split()

    def etcd_revision(self) -> int:
        return int(json.loads(self.etcd.control("get", "none", "--write-out=json"))["header"]["revision"])

    def writer(self) -> int:
        return self.addresses.index(eventually("a server writes", lambda: self.stored("writer")))
