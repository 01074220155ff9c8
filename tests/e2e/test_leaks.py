"""Keys and Secrets are readable only by their owner, and untrusted text cannot forge logs or control a terminal."""

import json
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.programs import installed, run, run_failing, try_run
from harness.raw_client import RawClient

from tools.launcher import built


@pytest.mark.parametrize(("folder", "flags"), [(".coracle", []), ("a [b]/c", ["--memory"]), (".", [])])
def test_git_takes_no_file_with_keys_and_others_can_read_none(
    new_cluster: Cluster, tmp_path: Path, folder: str, flags: list[str]
) -> None:
    repository = tmp_path / "repository"
    git = installed("git")
    run(git, "init", repository)
    (repository / ".gitignore").write_text("mine")
    (repository / "old*.json").write_text("")
    (repository / "older.json").write_text("")
    new_cluster.dir = repository / folder
    new_cluster.kubeconfig = new_cluster.dir / "kubeconfig"
    new_cluster.up("--api-only", *flags)
    script = """cd "$1" && umask 022 && "$0" snapshot 'old*.json' && "$0" snapshot >piped.json && "$0" backup 'a b' &&
        "$0" backup - >piped && "$0" restore piped --dir restored"""
    run("sh", "-c", script, built("coracle"), repository, env={"KUBECONFIG": str(new_cluster.kubeconfig)})

    assert run(git, "-C", repository, "add", "--dry-run", ".").splitlines() == ["add '.gitignore'", "add 'older.json'"]
    assert (repository / ".gitignore").read_text() == "mine"
    assert {(repository / name).stat().st_mode & 0o777 for name in ("old*.json", "piped.json", "a b", "piped")} == {
        0o600
    }


def test_a_repository_that_is_made_later_takes_no_keys(new_cluster: Cluster) -> None:
    folder = new_cluster.up("--api-only").dir
    run(installed("git"), "init", folder)
    assert run(installed("git"), "-C", folder, "add", "--dry-run", ".") == ""


def test_a_backup_needs_the_token_that_a_proxy_would_keep_to_itself(new_cluster: Cluster) -> None:
    raw_client = RawClient(new_cluster.up("--memory", "--api-only"))
    path = "/coracle/v1/backup"
    assert raw_client.call("GET", path).code == 403
    assert raw_client.call("GET", path, coracle_backup_authorization="Bearer guess").code == 403
    assert raw_client.call("GET", path, coracle_backup_authorization=f"Bearer {raw_client.token}").code == 200


@pytest.mark.parametrize(("first", "second"), [([], ["--memory"]), (["--memory"], []), (["--memory"], ["--memory"])])
def test_no_second_cluster_takes_a_folder(new_cluster: Cluster, first: list[str], second: list[str]) -> None:
    cluster = new_cluster.up("--api-only", *first)
    before = cluster.kubeconfig.read_text()
    assert "is in use" in run_failing(built("coracle"), "up", "--port=0", f"--dir={cluster.dir}", *second)
    assert cluster.kubeconfig.read_text() == before


def test_a_refusals_text_stays_on_its_line_in_logs_and_errors(new_cluster: Cluster, tmp_path: Path) -> None:
    cluster = new_cluster.up("--memory", "--nodes=0")
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    check = {"expression": "false", "message": "no\x1b[31m\x9b\u202e"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    objects = [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head
        | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": "no", "validationActions": ["Deny"]}},
    ]
    cluster.kubectl("apply", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    cluster.kubectl.apply("web.yaml")
    cluster.server.wait_for_output(r"will retry.*no\\u")
    assert cluster.server.output().replace("\n", "").isprintable()

    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a\x1b[31m\nforged"}}
    (tmp_path / "pod.json").write_text(json.dumps(pod))
    done = try_run(built("coracle"), "run", "--api-only", "-f", tmp_path / "pod.json", "--", "true")
    assert "forged" in done.stderr and done.stderr.removesuffix("\n").isprintable()
