"""What is kept in etcd, and what a server refuses to start on."""

import json

import pytest
from harness.programs import run, run_failing
from harness.server_pair import CONFIG_MAPS, FOLLOWER, LEADER, revision

from tools.launcher import ROOT, built
from tools.robustness.connection import RequestError


def server(tmp_path, *flags):
    return built("coracle-apiserver"), f"--dir={tmp_path / 'cluster'}", "--port=0", *flags


def test_format_1_is_read_and_written_as_it_is_documented(start, etcd, tmp_path):
    def body(name):
        return f'{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{"name":"{name}","namespace":"default"}}}}'

    sample = {
        "format": "1",
        "head": "9",
        "credentials": start().stored("credentials"),
        "deleted/configmaps": "8",
        "objects/configmaps/default/whole": f"5 0 {body('whole')}",
        "objects/configmaps/default/split": "7 2 ",
        "pieces/00000000000000000007/0": body("split")[:30],
        "pieces/00000000000000000007/1": body("split")[30:],
        "pieces/00000000000000000010/0": "of an object that was never committed",
    }
    for key, value in sample.items():
        etcd.etcdctl("put", f"/sample/{key}", value)
    pair = start(prefix="/sample")
    items = pair.call(FOLLOWER, "GET", CONFIG_MAPS)["items"]
    assert [(each["metadata"]["name"], revision(each)) for each in items] == [("split", 7), ("whole", 5)]
    with pytest.raises(RequestError, match="410 Expired"):
        next(pair.watch(FOLLOWER, 7))
    assert len(pair.keys("pieces")) == 2

    made = pair.put(LEADER, "made")
    at, pieces, stored = pair.stored("objects/configmaps/default/made").split(" ", 2)
    assert (at, pieces) == (made["metadata"].pop("resourceVersion"), "0") and json.loads(stored) == made
    assert (pair.stored("format"), pair.stored("head"), pair.stored("writer")) == ("1", at, pair.addresses[LEADER])


@pytest.mark.parametrize(
    ("prefix", "key", "value", "message"),
    [
        ("/newer", "format", "2", "has format 2, which needs a newer Coracle"),
        ("/registry", "pods/default/a", "k8s", "the keys under /registry/ in etcd are not a Coracle cluster's"),
        ("/unfinished", "format", "1", "a restore into /unfinished/ in etcd has not finished"),
    ],
)
def test_a_prefix_that_cannot_be_used_is_refused_and_left_alone(etcd, tmp_path, prefix, key, value, message):
    etcd.etcdctl("put", f"{prefix}/{key}", value)
    assert message in run_failing(*server(tmp_path, *etcd.flags(prefix)))
    assert etcd.etcdctl("get", f"{prefix}/", "--prefix").split() == [f"{prefix}/{key}", value]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--etcd-servers=https://127.0.0.1:{port}"], "needs --etcd-cafile"),
        (["--etcd-servers=127.0.0.1:{port}"], "must be an http:// or https:// URL"),
        (["--etcd-servers=http://127.0.0.1:{port}", "--etcd-cafile={tls}/ca.crt"], "must be an https:// URL"),
        (["--etcd-servers=https://127.0.0.1:{port}", "--etcd-cafile={tls}/tls.key"], "holds no certificate"),
        (["--etcd-servers=http://127.0.0.1:{port}", "--memory"], "cannot be used with '--memory'"),
        (["--etcd-servers=http://127.0.0.1:{port}", "--enable-controls"], "cannot be used with '--enable-controls'"),
        (["--etcd-cafile={tls}/ca.crt"], "--etcd-servers"),
    ],
)
def test_flags_that_cannot_work_are_refused_by_name(etcd, tmp_path, flags, message):
    flags = [flag.format(port=etcd.ports[0], tls=etcd.client) for flag in flags]
    assert message in run_failing(*server(tmp_path, *flags))


def test_an_etcd_of_another_authority_is_not_trusted(etcd, processes, tmp_path):
    run(ROOT / "tools/etcd-certificates", tmp_path, "localhost")
    flags = (f"--etcd-servers={etcd.urls[0]}", f"--etcd-cafile={tmp_path / 'client/ca.crt'}")
    waiting = processes.start("server", *server(tmp_path, *flags))
    waiting.wait_for_output("waiting for etcd.*invalid peer certificate")
    assert waiting.stop() == 0


def test_certificates_are_read_however_they_were_saved(etcd, processes, tmp_path):
    for file in etcd.client.iterdir():
        (tmp_path / file.name).write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    flags = [flag.replace(str(etcd.client), str(tmp_path)) for flag in etcd.flags("/saved")]
    running = processes.start("server", *server(tmp_path, *flags))
    running.wait_for_file(tmp_path / "cluster/kubeconfig")
    assert running.stop() == 0
    assert etcd.etcdctl("get", "/saved/writer") == ""
