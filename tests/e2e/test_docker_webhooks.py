"""The API server reaches a container in Docker through its Service."""

from pathlib import Path

from harness import served
from harness.docker import one_node

# Reads one review from `openssl s_server`, and refuses it. Before mutation, only the request has a uid.
WEBHOOK = r"""
mkfifo /tmp/replies
openssl s_server -quiet -accept 8443 -cert /tls/tls.crt -key /tls/tls.key 0<>/tmp/replies | {
  while read -r name value && [ -n "$value" ]; do
    case $name in [Cc]ontent-[Ll]ength:) length=${value%?} ;; esac
  done
  uid=$(head -c "$length" | grep -o '"uid":"[^"]*"')
  body='{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{'$uid',"allowed":false,
    "status":{"message":"refused by '$HOSTNAME'"}}}'
  printf 'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %s\r\n\r\n%s' ${#body} "$body"
} >/tmp/replies
"""


def test_a_webhook_in_a_container_is_called_by_its_named_port(tmp_path: Path) -> None:
    with one_node(tmp_path, programs=["openssl"]) as pods:
        client_config = served.create_service(pods, tmp_path)
        probe = {"tcpSocket": {"port": "tls"}}
        pods.create("served", pods.container(WEBHOOK, readinessProbe=probe, **served.CONTAINER), volumes=served.VOLUMES)
        pods.kubectl.wait_for_ready_pod("served")
        served.create_webhook(pods, client_config)
        assert "refused by served" in served.webhook_error(pods)
