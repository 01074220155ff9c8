"""The live page, in Chromium. With CORACLE_REGENERATE=1, this also renews the picture in docs/."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.browser import Browser
from harness.cluster import Cluster
from harness.programs import run
from harness.waiting import eventually

from tools.launcher import ROOT, built

MARKUP = "<img src=x onerror=\"document.title='taken'\"><script>document.title='taken'</script>"


@pytest.fixture
def browser(tmp_path: Path) -> Iterator[Browser]:
    browser = Browser(tmp_path / "profile")
    yield browser
    browser.evaluate("0")
    browser.close()
    assert not browser.seen("Runtime.exceptionThrown")
    assert not [each for each in browser.seen("Log.entryAdded") if each["entry"]["source"] == "security"]


def coracle(cluster: Cluster, *arguments: str) -> None:
    run(built("coracle"), *arguments, env=cluster.kubectl.env)


def deploy(
    cluster: Cluster, name: str, replicas: int, cpu: str, memory: str, annotations: dict[str, str] | None = None
) -> None:
    container = {"name": name, "image": name, "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
    cluster.kubectl("create", "--filename=-", stdin=json.dumps(deployment))


def test_the_page_follows_a_node_failure_through_kubectl_proxy(new_cluster: Cluster, browser: Browser) -> None:
    cluster = new_cluster.up("--memory", "--nodes=0")
    cluster.server.wait_for_output(r"run `kubectl proxy` and open http://127\.0\.0\.1:8001/live")
    for name in ("a1", "a2", "b1", "b2", "c1"):
        coracle(cluster, "node", "add", f"node-{name}", f"--zone=zone-{name[0]}")
    coracle(cluster, "node", "add", "node-c2", "--zone=zone-c", "--taint=gpu=yes:NoSchedule")
    kubectl = cluster.kubectl
    proxy = cluster.processes.start("proxy", kubectl.program, "proxy", "--port=0", env=kubectl.env)
    browser.open("http://{}/live".format(proxy.wait_for_output(r"127\.0\.0\.1:\d+")[0]))
    browser.wait_for_text("#totals", "6of 6 nodes ready")

    deploy(cluster, "db", 5, "2", "3Gi")
    browser.wait_for_text("#totals", "5of 5 pods ready")
    assert browser.texts(".gauges").count("CPU2 / 4Memory3 / 8 GiBPods1 / 110") == 5
    deploy(cluster, "web", 10, "250m", "512Mi")
    deploy(cluster, "cache", 3, "100m", "1Gi")
    deploy(cluster, "mailer", 1, "100m", "128Mi", {"sim.coracle.dev/pull-error": "manifest unknown"})
    browser.wait_for_text("#totals", "18of 19 pods ready")
    browser.wait_for_text("#waiting li", "manifest unknown")

    coracle(cluster, "node", "stop", "node-b1")
    coracle(cluster, "clock", "advance", "7m")
    browser.wait_for_text(".node.down .taint", "node.kubernetes.io/unreachable:NoExecute")
    browser.wait_for_text(".node.down .pod.terminating", "db-")
    browser.wait_for_text("#waiting li", "Insufficient cpu")
    eventually("the web pods have moved", lambda: sum("web-" in it for it in browser.texts(".ready .pod.ready")) == 10)
    assert browser.texts(".zone h2") == ["zone-a2 of 2 ready", "zone-b1 of 2 ready", "zone-c2 of 2 ready"]
    assert browser.texts(".node.down h3") == ["node-b1NotReady"]
    asked = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
    assert len([url for url in asked if "/api/" in url]) == 3, "one watch of each kind, and no polling"
    if os.environ.get("CORACLE_REGENERATE"):
        eventually("nothing moves", lambda: browser.evaluate("!document.getAnimations().length"))
        (ROOT / "docs/live-page.png").write_bytes(browser.screenshot())

    browser.wait_for_text("#clock", "Cluster time, advanced by 7m")
    browser.type("#filter", "mailer")
    eventually("one pod is left", lambda: len(browser.texts(".node .pod")) == len(browser.texts(".node")) == 1)

    browser.wait_for_text(".node .pod", "default/mailer-")
    browser.evaluate("document.querySelector('.node .pod').click()")
    browser.wait_for_text("#details-body", "OwnerReplicaSet/mailer-")
    browser.wait_for_text("#details-events li", "manifest unknown")
    kubectl("label", "pods", "--selector=app=mailer", "team=post")
    browser.wait_for_text("#details-body tr", "teampost")
    kubectl("delete", "deployment", "mailer")
    browser.wait_for_text("#details-status", "Deleted")
    browser.evaluate("document.querySelector('#details button').click()")
    browser.type("#filter", "node-b1")
    eventually("one node is left", lambda: browser.texts(".node h3") == ["node-b1NotReady"])
    browser.evaluate("document.querySelector('.node h3 button').click()")
    browser.wait_for_text("#details-body tr", "ReadyUnknown")


def test_the_page_needs_a_token_keeps_it_to_itself_and_shows_markup_as_text(
    new_cluster: Cluster, browser: Browser
) -> None:
    cluster = new_cluster.up("--nodes=1")
    token = re.findall(r'token: "?([\w.-]+)', cluster.kubeconfig.read_text())[0]
    cluster.kubectl("run", "p", "--image=p", f"--annotations=sim.coracle.dev/pull-error={MARKUP}")
    url = cluster.server.wait_for_output(r"sign in at (https://\S+/live)")[1]
    browser.open(url)
    browser.wait_for_text("#sign-in", "Sign in")
    assert {each["response"]["status"] for each in browser.seen("Network.responseReceived")} <= {200, 401, 403}
    assert browser.seen("Network.responseReceived")[0]["response"]["status"] == 401
    assert "node01" not in browser.evaluate("document.documentElement.outerHTML")

    browser.type("#token", "wrong")
    browser.evaluate("document.querySelector('button').click()")
    browser.wait_for_text("#refusal", "Unauthorized")
    browser.choose_file("#kubeconfig", cluster.kubeconfig)
    browser.wait_for_text("#waiting li", MARKUP)
    browser.wait_for_text("#events li", MARKUP)
    browser.evaluate("document.querySelector('#waiting button').click()")
    browser.wait_for_text("#details-body", "Namespacedefault")
    browser.wait_for_text("#details-events li", MARKUP)
    assert browser.evaluate("[document.title, document.images.length, document.scripts.length]") == ["Coracle", 0, 1]
    kept = browser.evaluate("[location.href, document.cookie, localStorage.length, sessionStorage.length]")
    assert kept == [url, "", 0, 0]
    assert not [each for each in browser.seen("Network.requestWillBeSent") if token in each["request"]["url"]]
    assert token not in cluster.server.output()

    cluster.server.stop()
    browser.wait_for_text("#connection", "Reconnecting")
    cluster.start_server()
    cluster.kubectl("delete", "pod", "p")
    browser.wait_for_text("#totals", "0of 0 pods ready")
    browser.wait_for_text("#connection", "Live")
