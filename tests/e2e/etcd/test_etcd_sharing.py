"""Two servers behave as one."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from itertools import islice

from harness.server_pair import CONFIG_MAPS, FOLLOWER, LEADER, named, revision
from harness.waiting import eventually

from tools.robustness.connection import Credentials

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
SERVICES = "/api/v1/namespaces/default/services"
EVENTS = "/api/v1/namespaces/default/events"
WIDGETS = "/apis/example.com/v1/widgets"
ANYTHING = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
WIDGET = named(
    "widgets.example.com",
    spec={
        "group": "example.com",
        "scope": "Cluster",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANYTHING}],
    },
)


def widget(name, **more):
    return {"apiVersion": "example.com/v1", "kind": "Widget", **named(name, **more)}


def define_widgets(pair):
    pair.call(FOLLOWER, "POST", DEFINITIONS, WIDGET)
    eventually(
        "the definition is established",
        lambda: "Established" in str(pair.call(LEADER, "GET", f"{DEFINITIONS}/widgets.example.com").get("status")),
    )
    assert pair.names(FOLLOWER, WIDGETS) == []


def test_each_server_takes_the_others_credentials_and_shows_its_writes_at_once(start):
    pair = start()
    first, second = (Credentials.read(each / "kubeconfig") for each in pair.dirs)
    assert (first.authority, first.token) == (second.authority, second.token)
    with closing(pair.connect(LEADER)) as writer, closing(pair.connect(FOLLOWER)) as follower:
        for number, (one, other) in enumerate([(writer, follower), (follower, writer)] * 10):
            made = one.call("POST", CONFIG_MAPS, named(f"n{number}", data={"a": "b"}))
            assert other.call("GET", f"{CONFIG_MAPS}/n{number}") == made
            assert made["metadata"]["managedFields"][0]["manager"] == "robustness"


def test_a_forwarded_write_keeps_its_callers_identity(start, etcd):
    pair = start(f"--client-ca-file={etcd.client / 'ca.crt'}")

    def ask(path, body, headers, certificate=False):
        tls = ssl.create_default_context(cadata=pair.credentials.authority)
        if certificate:
            tls.load_cert_chain(etcd.client / "tls.crt", etcd.client / "tls.key")
        answers = []
        for address in pair.addresses:
            with closing(HTTPSConnection(address, context=tls)) as link:
                link.request("POST", path, json.dumps(body), {"Content-Type": "application/json", **headers})
                answers.append(json.load(link.getresponse()))
        assert answers[LEADER]["status"] == answers[FOLLOWER]["status"]
        return answers[FOLLOWER]

    def whoami(*arguments, **options):
        return ask("/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, *arguments, **options)["status"]["userInfo"]

    admin = {"Authorization": f"Bearer {pair.credentials.token}"}
    assert whoami(admin)["username"] == "admin"
    assert whoami(admin | {"Impersonate-User": "jane", "Impersonate-Extra-Team": "a"})["extra"] == {"team": ["a"]}
    assert whoami({}, certificate=True)["username"] == "coracle-etcd-client"
    assert ask(CONFIG_MAPS, named("a"), {}, certificate=True)["code"] == 403
    assert ask(CONFIG_MAPS, named("a"), {"Impersonate-User": "admin"}, certificate=True)["code"] == 403
    assert ask(CONFIG_MAPS, named("a"), {"Authorization": "Bearer wrong"})["code"] == 401
    assert ask(CONFIG_MAPS, named("a"), {})["code"] == 403


def test_addresses_and_quotas_are_given_out_once_whichever_server_is_asked(start):
    pair = start("--service-cluster-ip-range=10.96.0.0/28")
    quotas = "/api/v1/namespaces/default/resourcequotas"
    hard = {"configmaps": "5"}
    pair.call(FOLLOWER, "POST", quotas, named("few", spec={"hard": hard}))
    pair.call(FOLLOWER, "PATCH", f"{quotas}/few/status", {"status": {"hard": hard, "used": {"configmaps": "0"}}})

    def create(number):
        pair.refusal(number % 2, "POST", SERVICES, named(f"n{number}", spec={"ports": [{"port": 80}]}))
        pair.refusal(number % 2, "POST", CONFIG_MAPS, named(f"n{number}"))

    with ThreadPoolExecutor(20) as threads:
        list(threads.map(create, range(20)))
    addresses = [each["spec"]["clusterIP"] for each in pair.call(FOLLOWER, "GET", SERVICES)["items"]]
    assert len(addresses) == len(set(addresses)) == 14
    assert len(pair.names(FOLLOWER)) == 5


def test_an_object_too_large_for_etcd_is_kept_in_pieces(start):
    pair = start()
    define_widgets(pair)
    since = revision(pair.call(FOLLOWER, "GET", WIDGETS))
    pair.call(FOLLOWER, "POST", WIDGETS, widget("large", text="a" * 1_200_000))
    text = "".join(f"{number:07}" for number in range(220_000))
    made = pair.call(FOLLOWER, "PATCH", f"{WIDGETS}/large", {"text": text})
    assert made["text"] == text and pair.call(FOLLOWER, "GET", f"{WIDGETS}/large") == made
    assert list(islice(pair.watch(FOLLOWER, since, WIDGETS), 2)) == [("ADDED", "large"), ("MODIFIED", "large")]
    assert pair.keys("pieces") == [f"{pair.prefix}/pieces/{revision(made):020}/{number}" for number in range(2)]

    pair.kill(FOLLOWER)
    pair.start(FOLLOWER)
    assert pair.call(FOLLOWER, "GET", f"{WIDGETS}/large") == made
    pair.call(FOLLOWER, "DELETE", f"{WIDGETS}/large")
    assert (pair.names(FOLLOWER, WIDGETS), pair.keys("pieces")) == ([], [])

    roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    assert "name is longer" in str(pair.refusal(FOLLOWER, "POST", roles, named("n" * 1_500_000)))


def test_a_new_leader_finishes_what_the_old_one_began(start):
    pair = start("--event-ttl=1s")
    define_widgets(pair)
    pair.call(FOLLOWER, "POST", WIDGETS, widget("held") | {"metadata": {"name": "held", "finalizers": ["a.b/c"]}})
    pair.call(FOLLOWER, "DELETE", f"{DEFINITIONS}/widgets.example.com")
    pair.call(FOLLOWER, "DELETE", f"{SERVICES}/kubernetes")
    pair.call(FOLLOWER, "POST", EVENTS, named("old", involvedObject={"namespace": "default"}))
    pair.kill(LEADER)

    eventually("the other server writes", lambda: pair.leader() == FOLLOWER)
    pair.call(FOLLOWER, "PATCH", f"{WIDGETS}/held", {"metadata": {"finalizers": None}})
    eventually("the definition goes", lambda: not pair.names(FOLLOWER, DEFINITIONS))
    eventually("the event expires", lambda: not pair.names(FOLLOWER, EVENTS))
    eventually("the built-in Service is back", lambda: pair.names(FOLLOWER, SERVICES))
