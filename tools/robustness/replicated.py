"""An etcd cluster with TLS, and API servers on it, as programs on loopback."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.launcher import RunError, built, free_ports, wait_for

from .connection import Credentials
from .servers import ChildServers

CERTIFICATES = Path(__file__).resolve().parents[1] / "etcd-certificates"


class Etcd(ChildServers):
    """Entering the `with` block starts the members and waits for them."""

    def __init__(self, folder: Path, members: int = 3, flags: Sequence[str] = ()) -> None:
        if not (shutil.which("etcd") and shutil.which("etcdctl")):
            raise RunError("etcd and etcdctl are not on PATH")
        subprocess.run([CERTIFICATES, folder, "localhost"], check=True)
        ports = free_ports(2 * members)
        self.ports = ports[:members]
        self.client = folder / "client"
        self.urls = [f"https://127.0.0.1:{port}" for port in self.ports]
        peers = [f"https://127.0.0.1:{port}" for port in ports[members:]]
        shared = [*flags, "--initial-cluster=" + ",".join(f"{number}={url}" for number, url in enumerate(peers))]
        for side in ("", "peer-"):
            files = {"cert-file": "tls.crt", "key-file": "tls.key", "trusted-ca-file": "ca.crt"}
            shared += [f"--{side}{flag}={folder / 'member' / name}" for flag, name in files.items()]
            shared.append(f"--{side}client-cert-auth")
        commands = [
            ["etcd", f"--name={number}", f"--data-dir={folder / str(number)}", *shared]
            + [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
            + [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
            for number, (url, peer) in enumerate(zip(self.urls, peers, strict=True))
        ]
        super().__init__(commands, folder)

    def __enter__(self) -> "Etcd":
        try:
            for index in range(len(self.urls)):
                self.start(index)
            self.etcdctl("endpoint", "health")
        except BaseException:
            self.__exit__()
            raise
        return self

    def flags(self, prefix: str, urls: Sequence[str] = ()) -> list[str]:
        files = {"cafile": "ca.crt", "certfile": "tls.crt", "keyfile": "tls.key"}
        tls = [f"--etcd-{flag}={self.client / name}" for flag, name in files.items()]
        return [f"--etcd-servers={','.join(urls or self.urls)}", f"--etcd-prefix={prefix}", *tls]

    def try_etcdctl(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        files = {"cacert": "ca.crt", "cert": "tls.crt", "key": "tls.key"}
        tls = [f"--{flag}={self.client / name}" for flag, name in files.items()]
        command = ["etcdctl", f"--endpoints={','.join(self.urls)}", *tls, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def etcdctl(self, *arguments: str) -> str:
        """Runs etcdctl until it succeeds."""

        def succeeded() -> list[str]:
            self.check()
            done = self.try_etcdctl(*arguments)
            return [] if done.returncode else [done.stdout]

        return wait_for(f"etcdctl {' '.join(arguments)} succeeds", succeeded, 0.1)[0]

    def statuses(self) -> list[Any]:
        return [each["Status"] for each in json.loads(self.etcdctl("endpoint", "status", "--write-out=json"))]

    def leader(self) -> int:
        def leading() -> list[int]:
            return [at for at, each in enumerate(self.statuses()) if each.get("leader") == each["header"]["member_id"]]

        return wait_for("etcd has a leader", leading, 0.1)[0]


class Replicas(ChildServers):
    """API servers, with a list of flags for each. Entering the `with` block starts them. The first one leads."""

    credentials: Credentials

    def __init__(self, folder: Path, flags: Sequence[Sequence[str]]) -> None:
        folder.mkdir(exist_ok=True)
        ports = free_ports(len(flags))
        self.addresses = [f"127.0.0.1:{port}" for port in ports]
        self.dirs = [folder / f"server-{number}" for number in range(len(flags))]
        commands = [
            [str(built("coracle-apiserver")), f"--dir={own}", f"--port={port}", *more]
            for own, port, more in zip(self.dirs, ports, flags, strict=True)
        ]
        super().__init__(commands, folder)

    def __enter__(self) -> "Replicas":
        try:
            for index, own in enumerate(self.dirs):
                self.start(index)
                self.credentials = self.wait_for_kubeconfig(own / "kubeconfig")
        except BaseException:
            self.__exit__()
            raise
        return self
