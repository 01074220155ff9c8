#!/bin/sh
# The operator's end-to-end test, for any cluster on which its chart is installed.
set -eu
cd "$(dirname "$0")"

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

kubectl create -f banner.yaml
kubectl wait banner/welcome --for=jsonpath='{.status.observedGeneration}'=1 --timeout=60s
text=$(kubectl get configmap welcome -o jsonpath='{.data.banner\.txt}')
[ "$text" = WELCOME ] || fail "the ConfigMap has the text $text"

reply=$(kubectl patch banner welcome --type=merge -p '{"spec": {"text": "Welcome, whoever you may be"}}' 2>&1) || true
case $reply in
  *"longer than 20 characters"*) echo passed ;;
  *) fail "the webhook did not refuse a long text: $reply" ;;
esac
