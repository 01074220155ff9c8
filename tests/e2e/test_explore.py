"""`coracle explore` against the example operator with its planted bugs, and against a noisy but correct controller."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness.programs import EXAMPLES, installed, run, try_run
from harness.waiting import eventually

from tools.launcher import built

SAMPLES = Path(__file__).parent / "samples/explore"
RUST = EXAMPLES / "explore-rust"
PYTHON = EXAMPLES / "explore-python"
TIMEOUT = 300


def sample(*switches, controller=None):
    controller = controller or shlex.join([sys.executable, str(SAMPLES / "controller.py"), *switches])
    return ["-f", SAMPLES / "crd.yaml", "--controller", controller, SAMPLES / "widget.yaml"]


def example(bug):
    return ["-f", RUST / "crd.yaml", "--controller", f"BUG={bug} {built('example-explore')}", RUST / "steps"]


@pytest.fixture
def explore(tmp_path):
    """Returns the finished process, with the JSON report as its `report`."""

    def explore(*arguments):
        file = tmp_path / "report.json"
        done = try_run(built("coracle"), "explore", "--report", file, *arguments, timeout=TIMEOUT)
        print(done.stdout, done.stderr)
        done.report = json.loads(file.read_text()) if file.exists() else None
        return done

    return explore


def results(done):
    return {trial["result"] for trial in done.report["trials"]}


def test_a_noisy_but_correct_controller_has_no_findings(explore):
    done = explore(*sample())
    assert (done.returncode, done.report["findings"], results(done)) == (0, [], {"passed"})
    patterns = {trial["pattern"] for trial in done.report["trials"]}
    assert {"crash", "failed-write", "lost-reply", "missed-steps", "other-path", "deleted-child"} <= patterns


def test_one_bug_is_one_finding_in_every_format_and_replays(explore, tmp_path):
    html, junit = tmp_path / "report.html", tmp_path / "junit.xml"
    done = explore(*sample("proof"), "--patience=6s", "--only=crash,failed-write", "--html", html, "--junit", junit)
    [finding] = done.report["findings"]
    assert (done.returncode, finding["title"]) == (1, "ConfigMap/default/one-* is missing")
    assert finding["restart_heals"] is False
    assert len(finding["also_shown_by"]) == 1
    assert len(ElementTree.parse(junit).findall(".//failure")) == 2

    for output in [done.stdout, json.dumps(done.report), html.read_text(), junit.read_text()]:
        assert re.search(r"the password is (<|&lt;)hidden", output)
        assert "\x1b" not in output
    assert "<script" not in html.read_text()

    assert try_run("sh", "-c", finding["command"], timeout=TIMEOUT).returncode == 1
    fixed = explore(*sample(), "--replay", finding["replay"])
    assert (fixed.returncode, results(fixed)) == (0, {"passed"})


@pytest.mark.parametrize(
    ("bug", "replay", "title"),
    [
        ("first-write-as-proof", "crash:1:create:1:Secret/default/orders-credentials", "orders-client is missing"),
        ("dropped-error", "fail:3:delete:1:PersistentVolume/default.orders.backups", "is there and should not be"),
        ("repeated-write", "lose-reply:1:create:1:Secret/default/orders-token-*", "there are 2 of"),
        ("stale-cache", "stale-cache:1:create:1:Secret/default/orders-token-*", "created too often"),
        ("delete-by-name", "stale-restart:3:1", "deleted and made again"),
        ("missed-step", "miss:3:3", "is there and should not be"),
        ("never-turned-off", "skip-to:2", "orders-metrics is there and should not be"),
        ("bad-spec-sticks", 'bad-spec:2:0:/spec/cacheSize="Not Valid!"', "status"),
        ("unwatched-child", "delete-child:2:ConfigMap/default/orders-settings", "is missing"),
        ("never-rests", "clean", "never rests"),
        ("restart-changes", "restart:1", "data.password of Secret/default/orders-credentials was replaced"),
    ],
)
def test_each_pattern_shows_its_planted_bug(explore, bug, replay, title):
    done = explore(*example(bug), "--patience=4s", "--quiet=700ms", "--replay", replay)
    [finding] = done.report["findings"]
    assert (done.returncode, finding["replay"]) == (1, replay)
    assert title in finding["title"]


def test_the_kopf_example_is_explored_too(explore):
    controller = f"BUG=never-turned-off kopf run -A --standalone {PYTHON / 'queue_operator.py'}"
    arguments = ["-f", PYTHON / "crd.yaml", "--controller", controller, PYTHON / "steps"]
    done = explore(*arguments, "--patience=4s", "--replay=skip-to:2")
    assert (done.returncode, len(done.report["findings"])) == (1, 1)


def test_a_controller_that_pauses_for_seconds_is_learned_again(explore):
    done = explore(*sample("late"), "--only=restart-at-rest")
    assert "seemed done" in done.stderr
    assert (done.returncode, results(done), done.report["writes"]) == (0, {"passed"}, 3)


def test_every_trials_cluster_has_the_chosen_version(explore):
    check = f"{installed('kubectl')} --kubeconfig=$KUBECONFIG get mutatingadmissionpolicies"
    controller = f"{check} && exec {shlex.join([sys.executable, str(SAMPLES / 'controller.py')])}"
    done = explore(*sample(controller=controller), "--kubernetes-version=1.36", "--only=deleted-child")
    assert (done.returncode, results(done)) == (0, {"passed"})


def test_a_fixed_port_does_not_stop_the_trials(explore):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    done = explore(*sample(f"port={port}"), "--replay=restart:1")
    assert "fixed port" in done.stderr
    assert (done.returncode, results(done)) == (0, {"passed"})


def test_the_budget_ends_the_exploration_and_the_rest_is_listed(explore):
    done = explore(*sample("proof"), "--only=crash", "--budget=45s")
    assert (
        "because the budget ran out before a suspect was confirmed (ConfigMap/default/one-* is missing)" in done.stdout
    )
    assert (done.returncode, "not-reached" in results(done)) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (sample(controller="./no-such-program"), ["exit status: 127", "not found"]),
        (sample(controller="echo bad flag; exit 3"), ["exit status: 3", "bad flag"]),
        (sample(controller="echo dialling; sleep 600"), ["never connected", "dialling"]),
        ([*sample(), "-f", SAMPLES / "account.yaml", "--service-account=reader"], ["forbidden to create secrets"]),
        ([*sample(), "--service-account=nobody"], ["--service-account default/nobody", "not found"]),
        ([*sample(), "fail-node:node09"], ["step 2 (fail-node:node09)", "node09"]),
        ([*sample(), "--replay=restart:7"], ["--replay names a step"]),
        ([*sample(), "--html=/no/such/folder/report.html"], ["cannot write"]),
    ],
)
def test_what_cannot_be_explored_exits_2_and_says_why(explore, arguments, messages):
    done = explore(*arguments)
    assert done.returncode == 2
    assert all(message in done.stderr for message in messages)


def test_runs_that_differ_beyond_masking_are_explained(explore, tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTER", str(tmp_path / "counter"))
    done = explore(*sample("unsteady"), "--quiet=800ms")
    assert done.returncode == 2
    assert "cannot be masked" in done.stderr and "ConfigMap/default/extra" in done.stderr


def processes_with(marker):
    def has_marker(process):
        try:
            return marker.encode() in (process / "cmdline").read_bytes()
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if has_marker(process)]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_explorer(tmp_path, how):
    marker = f"marker={tmp_path}"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([built("coracle"), "explore", *sample(marker)], env=environment) as explorer:
        eventually("several controllers run", lambda: len(processes_with(marker)) > 6)
        explorer.send_signal(how)
    assert explorer.returncode == (2 if how == signal.SIGINT else -how)
    eventually("every process has ended", lambda: not processes_with(marker))
    assert not list(tmp_path.glob("*/*"))


def test_keep_leaves_the_findings_cluster_up_for_kubectl():
    replay = "--replay=crash:1:create:1:Secret/default/one"
    command = [built("coracle"), "explore", *sample("proof"), "--patience=4s", replay, "--keep"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as explorer:
        try:
            kubeconfig = next(line for line in explorer.stdout if line.startswith("export")).strip().split("=")[1]
            names = run("kubectl", "--kubeconfig", kubeconfig, "get", "secrets,configmaps", "-l", "role", "-o", "name")
        finally:
            explorer.send_signal(signal.SIGINT)
    assert (names.split(), explorer.returncode) == (["secret/one"], 1)
