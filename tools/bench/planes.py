"""The two control planes, each on loopback with its data on disk."""

import json
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

PATIENCE_SECONDS = 300
# The benchmark's made-up nodes send no heartbeats.
LONG_GRACE = "--node-monitor-grace-period=1h"
NO_RATE_LIMIT = 100_000


class Failure(Exception):
    pass


class Plane:
    """Processes in a temporary folder. Leaving the `with` ends them and removes it."""

    def __init__(self, parent: Path | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="coracle-bench-", dir=parent)).resolve()
        self.kubeconfig = self.folder / "kubeconfig"
        self.processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)

    def start(self, api_only: bool) -> float:
        """Returns the seconds that the API took to be ready."""
        raise NotImplementedError

    def spawn(self, *command: str) -> None:
        with (self.folder / f"{len(self.processes)}.log").open("wb") as log:
            self.processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def check_alive(self) -> None:
        for number, process in enumerate(self.processes):
            if process.poll() is not None:
                log = (self.folder / f"{number}.log").read_text(errors="replace")
                raise Failure(f"{process.args!r} ended with {process.returncode}:\n{log[-2000:]}")

    def wait(self, is_ready: Callable[[], bool], pause: float) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_ready():
            self.check_alive()
            if time.monotonic() > deadline:
                raise Failure(f"{type(self).__name__} was not ready in {PATIENCE_SECONDS} s")
            time.sleep(pause)

    def megabytes(self, measure: str = "VmRSS") -> float:
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes)
        return sum(int(size) for text in statuses for size in re.findall(rf"{measure}:\s*(\d+)", text)) * 1024 / 1e6


class Coracle(Plane):
    def __init__(self, parent: Path | None, program: Path) -> None:
        super().__init__(parent)
        self.program = program

    def start(self, api_only: bool) -> float:
        return self.up("--api-only") if api_only else self.up("--nodes=0", LONG_GRACE)

    def up(self, *flags: str) -> float:
        self.kubeconfig.unlink(missing_ok=True)
        began = time.perf_counter()
        self.spawn(str(self.program), "up", f"--dir={self.folder}", "--port=0", *flags)
        self.wait(self.kubeconfig.exists, 0.0005)
        return time.perf_counter() - began

    def restart(self, *flags: str) -> tuple[float, float]:
        """Returns the seconds from the new process to the first answer of `/readyz`, and to a ready cluster."""
        process = self.processes.pop()
        process.terminate()
        process.wait()
        self.kubeconfig.unlink()
        authority, (port,) = self.folder / "authority.crt", free_ports(1)
        authority.write_text(json.loads((self.folder / "credentials.json").read_text())["authorityCertificate"])
        began = time.perf_counter()
        self.spawn(str(self.program), "up", f"--dir={self.folder}", f"--port={port}", *flags)
        self.wait(lambda: answers(f"https://127.0.0.1:{port}/readyz", authority, ""), 0.01)
        answered = time.perf_counter() - began
        self.wait(self.kubeconfig.exists, 0.01)
        return answered, time.perf_counter() - began


class Kubernetes(Plane):
    """etcd, kube-apiserver, kube-controller-manager and kube-scheduler, from PATH."""

    def start(self, api_only: bool) -> float:
        port, etcd_port, peer_port = free_ports(3)
        url, etcd, token = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{etcd_port}", secrets.token_hex()
        key, tokens, authority = (self.folder / name for name in ("accounts.key", "tokens.csv", "apiserver.crt"))
        subprocess.run(["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", key], check=True)
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        self.write_kubeconfig(url, authority, token)

        began = time.perf_counter()
        self.spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
            # A lone member would otherwise wait up to a second to elect itself.
            "--heartbeat-interval=10",
            "--election-timeout=50",
        )
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--service-account-issuer={url}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            *(["--disable-admission-plugins=ServiceAccount"] if api_only else []),
        )
        self.wait(lambda: answers(f"{url}/readyz", authority, token), 0.05)
        seconds = time.perf_counter() - began
        if not api_only:
            self.start_components(key, authority)
        return seconds

    def start_components(self, key: Path, authority: Path) -> None:
        flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        flags += [f"--kube-api-qps={NO_RATE_LIMIT}", f"--kube-api-burst={NO_RATE_LIMIT}"]
        self.spawn("kube-scheduler", *flags)
        self.spawn(
            "kube-controller-manager",
            *flags,
            LONG_GRACE,
            f"--service-account-private-key-file={key}",
            f"--root-ca-file={authority}",
            "--allocate-node-cidrs",
            "--cluster-cidr=10.128.0.0/9",
        )

    def write_kubeconfig(self, url: str, authority: Path, token: str) -> None:
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": url, "certificate-authority": str(authority)}}],
            "users": [{"name": "bench", "user": {"token": token}}],
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig))


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def answers(url: str, authority: Path, token: str) -> bool:
    try:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority))
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
        urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=5).close()
    except OSError:
        return False
    return True
