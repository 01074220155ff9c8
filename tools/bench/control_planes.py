"""Starts Coracle or Kubernetes on loopback, with its data on disk."""

import json
import re
import secrets
import shutil
import ssl
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Self

from tools.launcher import Process, ProcessGroup, free_port, free_ports, wait_for

START_TIMEOUT_SECONDS = 300
# The benchmark's fake nodes send no heartbeats.
LONG_GRACE = "--node-monitor-grace-period=1h"
NO_RATE_LIMIT = 100_000


class ControlPlane:
    """A control plane's processes, in a temporary folder. Leaving the `with` block kills them and removes it."""

    def __init__(self, parent: Path | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="coracle-bench-", dir=parent)).resolve()
        self.kubeconfig = self.folder / "kubeconfig"
        self.group = ProcessGroup(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.group.kill_all()
        shutil.rmtree(self.folder)

    def start(self, api_only: bool) -> float:
        """Returns the seconds that the API took to be ready."""
        raise NotImplementedError

    def spawn(self, *command: str) -> Process:
        return self.group.start(Path(command[0]).name, *command)

    def check_alive(self) -> None:
        for process in self.group.started:
            process.check_alive()

    def wait_until_ready(self, is_ready: Callable[[], bool], interval: float) -> None:
        def probe() -> bool:
            self.check_alive()
            return is_ready()

        wait_for(f"{type(self).__name__} is ready", probe, interval, START_TIMEOUT_SECONDS)

    def pids(self) -> list[int]:
        return [process.child.pid for process in self.group.started]

    def megabytes(self, measure: str = "VmRSS") -> float:
        """Sums one memory field of `/proc/PID/status` over the processes."""
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self.pids())
        return sum(int(size) for text in statuses for size in re.findall(rf"{measure}:\s*(\d+)", text)) * 1024 / 1e6


class Coracle(ControlPlane):
    def __init__(self, parent: Path | None, program: Path) -> None:
        super().__init__(parent)
        self.program = program

    def start(self, api_only: bool) -> float:
        return self.up("--api-only") if api_only else self.up("--nodes=0", LONG_GRACE)

    def up(self, *flags: str) -> float:
        self.kubeconfig.unlink(missing_ok=True)
        began = time.perf_counter()
        self.spawn(str(self.program), "up", f"--dir={self.folder}", "--port=0", *flags)
        self.wait_until_ready(self.kubeconfig.exists, 0.0005)
        return time.perf_counter() - began

    def restart(self, *flags: str) -> tuple[float, float]:
        """Returns the seconds from the new process to the first answer of `/readyz`, and to a ready cluster."""
        self.group.started.pop().stop(timeout=START_TIMEOUT_SECONDS)
        self.kubeconfig.unlink()
        authority = self.folder / "authority.crt"
        port = free_port()
        authority.write_text(json.loads((self.folder / "credentials.json").read_text())["authorityCertificate"])
        began = time.perf_counter()
        self.spawn(str(self.program), "up", f"--dir={self.folder}", f"--port={port}", *flags)
        self.wait_until_ready(lambda: responds_ok(f"https://127.0.0.1:{port}/readyz", authority, ""), 0.01)
        answered = time.perf_counter() - began
        self.wait_until_ready(self.kubeconfig.exists, 0.01)
        return answered, time.perf_counter() - began


class Kubernetes(ControlPlane):
    """etcd, kube-apiserver, kube-controller-manager and kube-scheduler, from PATH."""

    def start(self, api_only: bool) -> float:
        port, etcd_port, peer_port = free_ports(3)
        url = f"https://127.0.0.1:{port}"
        etcd = f"http://127.0.0.1:{etcd_port}"
        token = secrets.token_hex()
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
        self.wait_until_ready(lambda: responds_ok(f"{url}/readyz", authority, token), 0.05)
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


def responds_ok(url: str, authority: Path, token: str) -> bool:
    try:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority))
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
        urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=5).close()
    except OSError:
        return False
    return True
