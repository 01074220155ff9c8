#!/usr/bin/env bash
# A tour of the Compose cluster, which fails if any step's check fails. It needs Docker, Compose and kubectl.
#
#   examples/compose-tour.sh            builds the Dockerfile, and pulls busybox
#   examples/compose-tour.sh BIN_DIR    makes both images from programs on this machine, and pulls nothing
#
# It runs as a Compose project of its own, and reads CORACLE_PORT and CORACLE_POD_CIDR. See docs/compose.md.
set -euo pipefail
[ $# = 0 ] || { [ $# = 1 ] && [ -d "$1" ]; } || { echo "usage: compose-tour.sh [BIN_DIR]" >&2; exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)
for program in docker kubectl; do
  command -v "$program" >/dev/null || { echo "the tour needs $program" >&2; exit 1; }
done
if docker compose version >/dev/null 2>&1; then tool=(docker compose); else tool=(docker-compose); fi

folder=$(mktemp -d)
project=coracle-tour-$$
export CORACLE_IMAGE=$project CORACLE_KUBECONFIG_DIR=$folder KUBECONFIG=$folder/compose.kubeconfig KUBECACHEDIR=$folder
export CORACLE_PORT=${CORACLE_PORT:-16443} CORACLE_POD_CIDR=${CORACLE_POD_CIDR:-10.129.0.0/16}

compose() { "${tool[@]}" --file "$root/docker-compose.yml" --project-name "$project" --progress quiet "$@"; }
step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# await DESCRIPTION COMMAND...
await() {
  local deadline=$((SECONDS + 240))
  until "${@:2}" >"$folder/output" 2>&1; do
    ((SECONDS < deadline)) || { cat "$folder/output"; fail "timed out waiting until $1"; }
    sleep 2
  done
  echo "ok: $1"
}

finish() {
  local status=$?
  if [ $status != 0 ]; then
    kubectl get nodes,pods,events --output wide --request-timeout 10s || true
    compose logs --tail 20 || true
  fi
  compose down --volumes || status=1
  docker image rm "$project" "$project-busybox:local" >/dev/null 2>&1 || true
  rm -rf "$folder"
  exit $status
}
trap finish EXIT

pods() { kubectl get pods --selector app=web "$@"; }
# "POD on NODE" for each ready replica, which is also what it serves.
replicas() {
  pods --output 'go-template={{range $pod := .items}}{{range .status.conditions}}
    {{- if and (eq .type "Ready") (eq .status "True")}}{{$pod.metadata.name}} on {{$pod.spec.nodeName}}{{"\n"}}{{end}}
    {{- end}}{{end}}' | sort
}
# Prints the replicas that answer forty requests to the Service, sent from inside one replica. Fails if any request fails.
answers() {
  kubectl exec "$(replicas | head -1 | cut -d' ' -f1)" -- sh -ec 'for _ in $(seq 40); do timeout 9 wget -qO- http://web; done' |
    sort -u
}
all_answer() { local got; got=$(answers) && [ "$got" = "$(replicas)" ] && [ "$(wc -l <<<"$got")" = 3 ]; }
nodes_take_pods() {
  [ "$(kubectl get nodes --output 'go-template={{range .items}}{{if not .spec.taints}}x{{end}}{{end}}')" = xxx ]
}
replaced() { [ "$(replicas | grep -vc " on $node$")" = 3 ]; }
containers_of() { docker ps --quiet --filter "label=coracle.dev/uid=$1" "${@:2}"; }
removed() { [ -z "$(containers_of "$1" --all)" ]; }
state() {
  kubectl get deployments,services,pods --no-headers \
    --output 'custom-columns=:metadata.uid,:spec.clusterIP,:status.containerStatuses[*].containerID'
}

step "Start the cluster"
web_image=busybox:1.37
if [ $# = 1 ]; then
  web_image=$project-busybox:local
  "$root/tools/local-image" "$1" "$project" >/dev/null
  "$root/tools/busybox-image" "$web_image" >/dev/null
else
  compose build
fi
compose up --no-build --wait
await "three nodes take pods" nodes_take_pods
kubectl get nodes --label-columns topology.kubernetes.io/zone
echo "To watch: kubectl --kubeconfig $KUBECONFIG proxy, then open http://127.0.0.1:8001/live"

step "Deploy a web server with three replicas"
sed "s|busybox:1.37|$web_image|" "$root/examples/compose-tour.yaml" | kubectl apply --filename -
kubectl rollout status deployment/web --timeout 240s
pods --output wide

step "Reach it through its Service"
await "all three replicas answer" all_answer
answers

step "Read its logs"
read -r pod _ node < <(replicas)
kubectl logs "$pod" --tail 4 | tee "$folder/log"
grep -q response:200 "$folder/log" || fail "the log shows no request"

step "Cut $node off the network"
uid=$(kubectl get pod "$pod" --output 'jsonpath={.metadata.uid}')
cluster=$(docker inspect --format '{{index .Config.Labels "coracle.dev/cluster"}}' "$(containers_of "$uid" --latest)")
agent=$(compose ps --quiet "$node")
docker network disconnect "${project}_default" "$agent"
await "three replicas are ready on the other nodes" replaced
await "the Service leads to those alone" all_answer
kubectl get nodes
pods --output wide
[ -n "$(containers_of "$uid")" ] || fail "the old containers should run on while nobody can reach their agent"

step "Reconnect it"
docker network connect --alias "$node" "${project}_default" "$agent"
await "the containers of $pod are removed" removed "$uid"
kubectl wait --for delete "pod/$pod" --timeout 240s
await "three nodes take pods" nodes_take_pods

step "Restart the API server"
before=$(state)
compose restart apiserver
await "the API server is back" kubectl get --raw /readyz
[ "$(state)" = "$before" ] || fail "objects or containers have changed"
await "all three replicas answer" all_answer
pods

step "Take everything down"
compose down --volumes
for label in "com.docker.compose.project=$project" "coracle.dev/cluster=$cluster"; do
  for listing in "container ls --all" "volume ls" "network ls"; do
    # shellcheck disable=SC2086
    [ -z "$(docker $listing --quiet --filter "label=$label")" ] || fail "docker $listing still shows $label"
  done
done
echo "ok: no container, volume or network is left"
