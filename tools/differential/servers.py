"""The two servers of a run: those that the command line names, or new ones with its gates and runtime config."""

import argparse
import contextlib
import os
import pathlib
import subprocess
import tempfile
import time
from collections.abc import Iterator

from .server import Server

REAL_KUBERNETES = pathlib.Path(__file__).resolve().parents[1] / "real-kubernetes"
START_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--feature-gates",
        default="",
        metavar="NAME=BOOL,...",
        help="for the servers that the tool starts. Requests then favour the fields that these gates affect",
    )
    parser.add_argument("--runtime-config", default="", metavar="API=BOOL,...", help="for the servers that it starts")


def _flags(options: argparse.Namespace) -> list[str]:
    given = {"--feature-gates": options.feature_gates, "--runtime-config": options.runtime_config}
    return [f"{flag}={value}" for flag, value in given.items() if value]


@contextlib.contextmanager
def reference(options: argparse.Namespace) -> Iterator[Server]:
    """Connects to the Kubernetes in `options.reference`, or runs one with `tools/real-kubernetes`."""
    if options.reference:
        yield Server(options.reference)
        return
    # With API Priority and Fairness, Kubernetes would write to the status of FlowSchemas during the run.
    environment = os.environ | {"APISERVER_FLAGS": " ".join(["--enable-priority-and-fairness=false", *_flags(options)])}
    with tempfile.TemporaryDirectory() as folder:
        try:
            if subprocess.run([REAL_KUBERNETES, "up", folder, "--api-only"], env=environment, check=False).returncode:
                log = pathlib.Path(folder, "kube-apiserver.log")
                raise SystemExit(f"Kubernetes did not start: {log.read_text()[-2000:] if log.exists() else ''}")
            yield Server(f"{folder}/kubeconfig")
        finally:
            subprocess.run([REAL_KUBERNETES, "down", folder], check=True)


@contextlib.contextmanager
def candidate(options: argparse.Namespace) -> Iterator[Server]:
    """Connects to the Coracle in `options.candidate`, or runs the `coracle` on PATH."""
    if options.candidate:
        yield Server(options.candidate)
        return
    with tempfile.TemporaryDirectory() as folder:
        kubeconfig = pathlib.Path(folder, "kubeconfig")
        command = ["coracle", "up", "--api-only", "--memory", "--port", "0", "--dir", folder, *_flags(options)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + START_SECONDS
                while not kubeconfig.exists():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit("Coracle did not start")
                    time.sleep(0.02)
                yield Server(str(kubeconfig))
            finally:
                process.terminate()
