# A cluster that outlives the loss of any one container: see docs/high-availability.md.
#
#   tools/local-image target/release && tools/local-etcd-image
#   docker compose --file docker-compose.ha.yml up --wait
#   kubectl --kubeconfig compose-ha.kubeconfig get nodes
name: coracle-ha

x-confined: &confined
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-program: &program
  <<: *confined
  image: ${CORACLE_IMAGE:-coracle}

x-etcd-program: &etcd-program
  <<: *confined
  image: ${CORACLE_ETCD_IMAGE:-coracle-etcd}

x-etcd: &etcd
  <<: *etcd-program
  restart: on-failure
  entrypoint:
    - sh
    - -c
    - >-
      exec etcd --name=$$0 --data-dir=/data/etcd
      --initial-cluster=etcd1=https://etcd1:2380,etcd2=https://etcd2:2380,etcd3=https://etcd3:2380
      --listen-client-urls=https://0.0.0.0:2379 --advertise-client-urls=https://$$0:2379
      --listen-peer-urls=https://0.0.0.0:2380 --initial-advertise-peer-urls=https://$$0:2380
      --client-cert-auth --trusted-ca-file=/tls/ca.crt --cert-file=/tls/tls.crt --key-file=/tls/tls.key
      --peer-client-cert-auth --peer-trusted-ca-file=/tls/ca.crt --peer-cert-file=/tls/tls.crt --peer-key-file=/tls/tls.key
  # For etcdctl, in the health check and in `docker compose exec`.
  environment:
    ETCDCTL_ENDPOINTS: https://127.0.0.1:2379
    ETCDCTL_CACERT: /tls/ca.crt
    ETCDCTL_CERT: /tls/tls.crt
    ETCDCTL_KEY: /tls/tls.key
  networks: [storage]
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 3s
    start_period: 1m
  depends_on:
    certificates: {condition: service_completed_successfully}

x-apiserver: &apiserver
  <<: *program
  restart: on-failure
  entrypoint:
    - coracle-apiserver
    - --dir=/data
    - --bind-address=0.0.0.0
    - --etcd-servers=https://etcd1:2379,https://etcd2:2379,https://etcd3:2379
    - --etcd-cafile=/tls/ca.crt
    - --etcd-certfile=/tls/tls.crt
    - --etcd-keyfile=/tls/tls.key
  networks: [default, storage]
  depends_on:
    etcd1: {condition: service_healthy}
    etcd2: {condition: service_healthy}
    etcd3: {condition: service_healthy}

x-component: &component
  <<: *program
  # A leader that cannot renew its Lease exits, and comes back to stand by.
  restart: on-failure
  environment:
    KUBECONFIG: /credentials/kubeconfig
  depends_on:
    credentials: {condition: service_completed_successfully}

x-servers: &servers --server=https://apiserver1:${CORACLE_PORT:-6443},https://apiserver2:${CORACLE_SECOND_PORT:-6444}

x-agent: &agent
  <<: *component
  entrypoint: [coracle-agent, *servers, "--capacity=cpu=4,memory=8Gi"]
  volumes: ["agent:/credentials:ro"]

services:
  # Makes etcd's certificates at the first start.
  certificates:
    <<: *etcd-program
    network_mode: none
    command: [etcd-certificates, /tls, etcd1, etcd2, etcd3]
    volumes: ["etcd-member:/tls/member", "etcd-client:/tls/client"]

  etcd1: {<<: *etcd, command: [etcd1], volumes: ["etcd1:/data", "etcd-member:/tls:ro"]}
  etcd2: {<<: *etcd, command: [etcd2], volumes: ["etcd2:/data", "etcd-member:/tls:ro"]}
  etcd3: {<<: *etcd, command: [etcd3], volumes: ["etcd3:/data", "etcd-member:/tls:ro"]}

  # Each port is the same inside and out, so that the kubeconfig is right for the host as the server writes it.
  apiserver1:
    <<: *apiserver
    command: [--advertise-address=apiserver1, "--port=${CORACLE_PORT:-6443}"]
    ports: ["127.0.0.1:${CORACLE_PORT:-6443}:${CORACLE_PORT:-6443}"]
    volumes: ["apiserver1:/data", "etcd-client:/tls:ro"]
    healthcheck:
      test: [CMD-SHELL, "test -f /data/kubeconfig && curl -fsk --noproxy '*' https://127.0.0.1:${CORACLE_PORT:-6443}/readyz"]
      interval: 2s
      start_period: 1m

  apiserver2:
    <<: *apiserver
    command: [--advertise-address=apiserver2, "--port=${CORACLE_SECOND_PORT:-6444}"]
    ports: ["127.0.0.1:${CORACLE_SECOND_PORT:-6444}:${CORACLE_SECOND_PORT:-6444}"]
    volumes: ["apiserver2:/data", "etcd-client:/tls:ro"]
    healthcheck:
      test: [CMD, curl, -fsk, --noproxy, "*", "https://127.0.0.1:${CORACLE_SECOND_PORT:-6444}/readyz"]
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
        cp --remove-destination /data/kubeconfig /host/compose-ha.kubeconfig
        chown --reference=/host /host/compose-ha.kubeconfig
    volumes:
      - apiserver1:/data:ro
      - scheduler:/for/scheduler
      - node-controller:/for/node-controller
      - controllers:/for/controllers
      - agent:/for/agent
      - ${CORACLE_KUBECONFIG_DIR:-.}:/host
    depends_on:
      apiserver1: {condition: service_healthy}

  scheduler1: &scheduler
    <<: *component
    command: [coracle-scheduler, *servers, --leader-elect]
    volumes: ["scheduler:/credentials:ro"]
  scheduler2: *scheduler

  node-controller1: &node-controller
    <<: *component
    command: [coracle-node-controller, *servers, --leader-elect]
    volumes: ["node-controller:/credentials:ro"]
  node-controller2: *node-controller

  controllers1: &controllers
    <<: *component
    command: [coracle-controllers, *servers, --leader-elect]
    volumes: ["controllers:/credentials:ro"]
  controllers2: *controllers

  node01: {<<: *agent, hostname: node01, command: [--zone=zone-a]}
  node02: {<<: *agent, hostname: node02, command: [--zone=zone-a]}
  node03: {<<: *agent, hostname: node03, command: [--zone=zone-b]}

networks:
  storage: {internal: true}

volumes:
  etcd-member:
  etcd-client:
  etcd1:
  etcd2:
  etcd3:
  apiserver1:
  apiserver2:
  scheduler:
  node-controller:
  controllers:
  agent:
