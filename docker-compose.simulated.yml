# Makes the cluster of docker-compose.yml simulate its pods, so that no container gets Docker's socket.
#
#   docker compose -f docker-compose.yml -f docker-compose.simulated.yml up --wait
services:
  clean-up:
    profiles: [never]

  node-controller:
    command: !reset []
    volumes: !override ["node-controller:/credentials:ro"]

  node01:
    command: [--zone=zone-a]
    volumes: !override ["node01:/credentials", "bootstrap:/bootstrap:ro"]
    depends_on: !override {credentials: {condition: service_completed_successfully}}

  node02:
    command: [--zone=zone-a]
    volumes: !override ["node02:/credentials", "bootstrap:/bootstrap:ro"]
    depends_on: !override {credentials: {condition: service_completed_successfully}}

  node03:
    command: [--zone=zone-b]
    volumes: !override ["node03:/credentials", "bootstrap:/bootstrap:ro"]
    depends_on: !override {credentials: {condition: service_completed_successfully}}
