"""`coracle run`."""

import signal
from pathlib import Path

import pytest
from harness.programs import EXAMPLES, Processes, installed, run, try_run

from tools.launcher import built


def test_the_command_gets_a_cluster_that_is_gone_afterwards(tmp_path: Path) -> None:
    (tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(tmp_path / "tmp"), "KUBECACHEDIR": str(tmp_path / "cache")}
    command = (installed("kubectl"), "get", "nodes,greetings", "-o=name")
    names = run(built("coracle"), "run", "--nodes=1", "-f", EXAMPLES / "operator-python", "--", *command, env=env)
    assert names.split() == ["node/node01", "greeting.examples.coracle.dev/first"]
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, ""),
        (["sh", "-c", "kill -KILL $$"], 137, ""),
        (["no-such-command"], 127, 'cannot run "no-such-command"'),
        ([__file__], 126, "cannot run"),
        ([], 2, "<COMMAND>"),
    ],
)
def test_the_status_is_the_commands(command: list[str], status: int, message: str) -> None:
    done = try_run(built("coracle"), "run", "--", *command)
    assert done.returncode == status
    assert message in done.stderr if message else not done.stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_command(processes: Processes, how: signal.Signals) -> None:
    running = processes.start("run", built("coracle"), "run", "--", "sh", "-c", "echo ready; exec sleep 100")
    running.wait_for_output("ready")
    assert running.stop(how) == 128 + how


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ('"$0" journal operatr', 1, 'no client called "operatr"'),
        ('"$0" fault server-error --client operatr', 1, "never matched a request"),
        ('"$0" fault server-error --verb update && "$0" fault clear', 1, "never matched a request"),
        ('"$0" pod rule --image postgre ready=false', 1, "never matched a container"),
        ('"$0" fault server-error && exit 7', 7, ""),
        ('"$0" fault server-error --allow-unmatched && "$0" verify', 0, ""),
    ],
)
def test_what_never_matched_fails_a_command_that_succeeded(script: str, status: int, message: str) -> None:
    done = try_run(built("coracle"), "run", "--nodes=1", "--", "sh", "-c", script, built("coracle"))
    assert done.returncode == status
    assert message in done.stderr if message else not done.stderr


def test_manifests_come_from_standard_input_and_from_a_kustomization(tmp_path: Path) -> None:
    config_map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: 'a'}# a comment\n"
    (tmp_path / "map.yaml").write_text(config_map)
    (tmp_path / "kustomization.yaml").write_text("namePrefix: test-\nresources: [map.yaml]\n")
    start = (built("coracle"), "run", "--api-only", "-f", tmp_path)
    listing = (installed("kubectl"), f"--cache-dir={tmp_path}/cache", "get", "configmaps", "-o=name")
    assert run(*start, "-f", "-", "--", *listing, stdin=config_map).split() == ["configmap/a", "configmap/test-a"]
    assert "kubectl is not on PATH" in try_run(*start, "--", "true", env={"PATH": str(tmp_path)}).stderr
