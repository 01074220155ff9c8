# A cluster with each component in its own container: see docs/compose.md.
#
#   docker compose up --wait
#   kubectl --kubeconfig compose.kubeconfig get nodes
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
  depends_on:
    credentials: {condition: service_completed_successfully}

x-server: &server --server=https://apiserver:${CORACLE_PORT:-6443}

x-agent: &agent
  <<: *component
  entrypoint: [coracle-agent, *server, "--capacity=cpu=4,memory=8Gi"]
  volumes: ["agent:/credentials:ro"]

services:
  apiserver:
    <<: *program
    build: .
    restart: on-failure
    # The port is the same inside and out, so that the kubeconfig is right for the host as the server writes it.
    command: [coracle-apiserver, --dir=/data, --bind-address=0.0.0.0, "--port=${CORACLE_PORT:-6443}", --tls-san=apiserver]
    ports: ["127.0.0.1:${CORACLE_PORT:-6443}:${CORACLE_PORT:-6443}"]
    volumes: ["data:/data"]
    healthcheck:
      test: [CMD-SHELL, "test -f /data/kubeconfig && curl -fsk --noproxy '*' https://127.0.0.1:${CORACLE_PORT:-6443}/readyz"]
      interval: 2s
      start_period: 1m

  # Hands each component its own kubeconfig, and the administrator's to the owner of the host's folder.
  credentials:
    <<: *program
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    command:
      - sh
      - -ec
      - |
        for name in scheduler node-controller controllers agent; do
          cp /data/$$name.kubeconfig /for/$$name/kubeconfig
        done
        cp --remove-destination /data/kubeconfig /host/compose.kubeconfig
        chown --reference=/host /host/compose.kubeconfig
    volumes:
      - data:/data:ro
      - scheduler:/for/scheduler
      - node-controller:/for/node-controller
      - controllers:/for/controllers
      - agent:/for/agent
      - ${CORACLE_KUBECONFIG_DIR:-.}:/host
    depends_on:
      apiserver: {condition: service_healthy}

  scheduler:
    <<: *component
    command: [coracle-scheduler, *server]
    volumes: ["scheduler:/credentials:ro"]

  node-controller:
    <<: *component
    command: [coracle-node-controller, *server]
    volumes: ["node-controller:/credentials:ro"]

  controllers:
    <<: *component
    command: [coracle-controllers, *server]
    volumes: ["controllers:/credentials:ro"]

  node01: {<<: *agent, hostname: node01, command: [--zone=zone-a]}
  node02: {<<: *agent, hostname: node02, command: [--zone=zone-a]}
  node03: {<<: *agent, hostname: node03, command: [--zone=zone-b]}

volumes:
  data:
  scheduler:
  node-controller:
  controllers:
  agent:
