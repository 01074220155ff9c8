# A cluster with each component in its own container, whose pods are real containers: see docs/compose.md.
#
#   docker compose up --wait
#   kubectl --kubeconfig compose.kubeconfig get nodes
#
# The agents get Docker's socket, and so control the host. docker-compose.simulated.yml does without it.
name: coracle

x-program: &program
  image: ${CORACLE_IMAGE:-coracle}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-component: &component
  <<: *program
  restart: on-failure
  environment:
    KUBECONFIG: /credentials/kubeconfig
  healthcheck:
    test: [CMD, curl, -fs, --noproxy, "*", "http://127.0.0.1:8080/healthz"]
    interval: 5s
    start_period: 1m
  depends_on:
    credentials: {condition: service_completed_successfully}

x-server: &server --server=https://apiserver:${CORACLE_PORT:-6443}
x-health: &health --metrics-bind-address=127.0.0.1:8080
x-pods: &pods --cluster-cidr=${CORACLE_POD_CIDR:-10.128.0.0/16}
x-socket: &socket ${CORACLE_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

x-agent: &agent
  <<: *component
  entrypoint:
    - coracle-agent
    - *server
    - *health
    - *pods
    - --bootstrap-kubeconfig=/bootstrap/kubeconfig
    - --capacity=cpu=4,memory=8Gi
    - --node-lease-duration-seconds=16
  depends_on:
    credentials: {condition: service_completed_successfully}
    # So that it stops after the agents.
    clean-up: {condition: service_started}

services:
  apiserver:
    <<: *program
    build: .
    restart: on-failure
    # The port is the same inside and out, so that the kubeconfig is right for the host as the server writes it.
    command: [coracle-apiserver, --dir=/data, --bind-address=0.0.0.0, "--port=${CORACLE_PORT:-6443}", --tls-san=apiserver, *pods]
    ports: ["127.0.0.1:${CORACLE_PORT:-6443}:${CORACLE_PORT:-6443}"]
    volumes: ["data:/data"]
    healthcheck:
      test: [CMD-SHELL, "test -f /data/kubeconfig && curl -fsk --noproxy '*' https://127.0.0.1:${CORACLE_PORT:-6443}/readyz"]
      interval: 2s
      start_period: 1m

  # Hands each component its own kubeconfig, the agents a bootstrap token, and the administrator's kubeconfig to the
  # owner of the host's folder.
  credentials:
    <<: *program
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    command:
      - sh
      - -ec
      - |
        for name in scheduler node-controller controllers bootstrap; do
          cp /data/$$name.kubeconfig /for/$$name/kubeconfig
        done
        cp --remove-destination /data/kubeconfig /host/compose.kubeconfig
        chown --reference=/host /host/compose.kubeconfig
        echo 'To watch the cluster: kubectl --kubeconfig compose.kubeconfig proxy, then open http://127.0.0.1:8001/live'
    volumes:
      - data:/data:ro
      - scheduler:/for/scheduler
      - node-controller:/for/node-controller
      - controllers:/for/controllers
      - bootstrap:/for/bootstrap
      - ${CORACLE_KUBECONFIG_DIR:-.}:/host
    depends_on:
      apiserver: {condition: service_healthy}

  scheduler:
    <<: *component
    command: [coracle-scheduler, *server, *health]
    volumes: ["scheduler:/credentials:ro"]

  node-controller:
    <<: *component
    entrypoint: [coracle-node-controller, *server, *health, *pods, --node-monitor-grace-period=20s]
    command: ["--machine-inventory-docker=${COMPOSE_PROJECT_NAME}"]
    volumes: ["node-controller:/credentials:ro", *socket]

  controllers:
    <<: *component
    command: [coracle-controllers, *server, *health]
    volumes: ["controllers:/credentials:ro"]

  # Pods outlive their agent, and Compose does not know them. This removes them when the cluster stops.
  clean-up:
    <<: *component
    network_mode: none
    command: [coracle-agent, --clean-up=at-exit]
    stop_grace_period: 5m
    volumes: ["bootstrap:/credentials:ro", *socket]
    healthcheck:
      test: [CMD, curl, -fs, --noproxy, "*", --unix-socket, /var/run/docker.sock, "http://localhost/_ping"]
      interval: 5s
      start_period: 1m

  node01:
    <<: *agent
    hostname: node01
    command: [--runtime=docker, --zone=zone-a]
    labels: {coracle.dev/machine: "${COMPOSE_PROJECT_NAME}/node01"}
    volumes: ["node01:/credentials", "bootstrap:/bootstrap:ro", *socket]

  node02:
    <<: *agent
    hostname: node02
    command: [--runtime=docker, --zone=zone-a]
    labels: {coracle.dev/machine: "${COMPOSE_PROJECT_NAME}/node02"}
    volumes: ["node02:/credentials", "bootstrap:/bootstrap:ro", *socket]

  node03:
    <<: *agent
    hostname: node03
    command: [--runtime=docker, --zone=zone-b]
    labels: {coracle.dev/machine: "${COMPOSE_PROJECT_NAME}/node03"}
    volumes: ["node03:/credentials", "bootstrap:/bootstrap:ro", *socket]

volumes:
  data:
  scheduler:
  node-controller:
  controllers:
  bootstrap:
  node01:
  node02:
  node03:
