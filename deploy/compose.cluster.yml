# Three NATS nodes with the roles of nats/roles.conf, two processors and a gateway. From this folder:
#   (umask 077; ./new-secrets > .env)
#   docker compose -f compose.cluster.yml up --build

x-node: &node
  image: nats:2.15-alpine
  command: ["--config", "/etc/halfhalt/cluster.conf"]
  restart: unless-stopped
  healthcheck:
    test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:8222/healthz"]
    interval: 5s
    retries: 24

x-node-environment: &node-environment
  STORE_DIR: /data
  CLUSTER_LISTEN: '"0.0.0.0:6222"'
  ROUTES: >-
    ["nats://route:${ROUTE_PASSWORD:?run new-secrets}@nats-0:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-2:6222"]
  ROUTE_PASSWORD: ${ROUTE_PASSWORD:?run new-secrets}
  PROCESSOR_PASSWORD: ${PROCESSOR_PASSWORD:?run new-secrets}
  OPERATOR_PASSWORD: ${OPERATOR_PASSWORD:?run new-secrets}
  AGENT_DEFAULT_PASSWORD: ${AGENT_DEFAULT_PASSWORD:?run new-secrets}

x-processor: &processor
  build: &build
    context: ..
    dockerfile: deploy/Dockerfile
  command: ["serve", "--replicas", "3"]
  environment:
    NATS_URL: nats://nats-0:4222,nats://nats-1:4222,nats://nats-2:4222
    NATS_USER: processor
    NATS_PASSWORD: ${PROCESSOR_PASSWORD:?run new-secrets}
    HALFHALT_HTTP: 0.0.0.0:8470
    HALFHALT_HTTP_TOKEN: ${HALFHALT_HTTP_TOKEN:?run new-secrets}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s
  depends_on:
    nats-0: {condition: service_healthy}
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
  healthcheck:
    test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/-/ready')"]
    interval: 5s
    retries: 24

services:
  nats-0:
    <<: *node
    environment: {<<: *node-environment, SERVER_NAME: nats-0}
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["./nats:/etc/halfhalt:ro", "nats-0:/data"]
  nats-1:
    <<: *node
    environment: {<<: *node-environment, SERVER_NAME: nats-1}
    ports: ["127.0.0.1:4223:4222"]
    volumes: ["./nats:/etc/halfhalt:ro", "nats-1:/data"]
  nats-2:
    <<: *node
    environment: {<<: *node-environment, SERVER_NAME: nats-2}
    ports: ["127.0.0.1:4224:4222"]
    volumes: ["./nats:/etc/halfhalt:ro", "nats-2:/data"]
  processor-0:
    <<: *processor
    ports: ["127.0.0.1:8470:8470"]
  processor-1:
    <<: *processor
    ports: ["127.0.0.1:8471:8470"]
  gateway:  # it depends on nothing: without the broker, requests pass unguarded
    build: *build
    command: ["gateway"]
    environment:
      NATS_URL: nats://nats-0:4222,nats://nats-1:4222,nats://nats-2:4222
      NATS_USER: agent-default
      NATS_PASSWORD: ${AGENT_DEFAULT_PASSWORD:?run new-secrets}
      HALFHALT_LISTEN: 0.0.0.0:8480
      HALFHALT_UPSTREAM: openai=https://api.openai.com/v1 anthropic=https://api.anthropic.com
    ports: ["127.0.0.1:8480:8480"]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 70s  # open requests get a minute
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8480/-/ready')"]
      interval: 5s
      retries: 24

volumes:
  nats-0:
  nats-1:
  nats-2:
