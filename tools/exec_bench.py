"""Times an operator's end-to-end test through its own chart, from the start of the cluster to its end.

cargo build --profile fast --bin coracle
CORACLE_BIN=target/fast python -m tools.exec_bench
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time

from tools.launcher import ROOT, built

EXAMPLE = ROOT / "examples/operator-webhook"
TEST = "helm install banners ./chart --wait && ./e2e.sh"


def measure() -> float:
    """Runs the test on a new cluster, with empty caches for kubectl and Helm, and returns its seconds."""
    mapping = f"--exec=example.com/banners={shlex.join([sys.executable, 'manager.py'])}"
    with tempfile.TemporaryDirectory() as cache:
        began = time.monotonic()
        done = subprocess.run(
            [built("coracle"), "run", mapping, "--", "sh", "-c", TEST],
            cwd=EXAMPLE,
            env={**os.environ, "KUBECACHEDIR": cache, "HELM_CACHE_HOME": cache},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        seconds = time.monotonic() - began
    if done.returncode != 0:
        sys.exit(f"the test failed with status {done.returncode}:\n{done.stdout}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10, help="how often to run the test (default: 10)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    times = [measure() for _ in range(runs)]
    print(f"{runs} runs: median {statistics.median(times):.2f} s, from {min(times):.2f} s to {max(times):.2f} s")


if __name__ == "__main__":
    main()
