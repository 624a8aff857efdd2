# NATS, the processor, a gateway, and an example agent that loops until it is cancelled: docker compose up --build
# For trying halfhalt out: this NATS asks for no password. deploy/compose.cluster.yml has roles and three nodes.
services:
  nats:
    image: nats:2.15-alpine
    command: ["--jetstream", "--store_dir", "/data", "--http_port", "8222"]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]
    healthcheck:
      test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 15

  processor:
    build: &build
      context: .
      dockerfile: deploy/Dockerfile
    # A container listens beyond loopback, so it needs a token. A fixed default would be known to every web page.
    entrypoint:
      - sh
      - -ec
      - |
        if [ -z "$$HALFHALT_HTTP_TOKEN" ]; then
          export HALFHALT_HTTP_TOKEN="$$(python -c 'import secrets; print(secrets.token_hex(24))')"
          echo "The dashboard is at http://127.0.0.1:8470, and its token is $$HALFHALT_HTTP_TOKEN"
        fi
        exec halfhalt "$$@"
      - sh
    command: ["serve", "--log-format", "console"]
    environment:
      NATS_URL: nats://nats:4222
      HALFHALT_HTTP: 0.0.0.0:8470
      HALFHALT_HTTP_TOKEN: ${HALFHALT_HTTP_TOKEN:-}
    ports: ["127.0.0.1:8470:8470"]
    depends_on:
      nats:
        condition: service_healthy
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/-/ready')"]
      interval: 2s
      retries: 15

  # Agents on this machine set OPENAI_BASE_URL=http://127.0.0.1:8480/openai or ANTHROPIC_BASE_URL=http://127.0.0.1:8480/anthropic.
  gateway:
    build: *build
    command: ["gateway", "--log-format", "console"]
    environment:
      NATS_URL: nats://nats:4222
      HALFHALT_LISTEN: 0.0.0.0:8480
      HALFHALT_UPSTREAM: openai=https://api.openai.com/v1 anthropic=https://api.anthropic.com
    ports: ["127.0.0.1:8480:8480"]
    stop_grace_period: 70s  # open requests get a minute
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8480/-/ready')"]
      interval: 2s
      retries: 15

  agent:
    build: *build
    entrypoint: ["python", "/examples/agent.py", "--stubborn"]
    environment:
      NATS_URL: nats://nats:4222
    volumes: ["./examples:/examples:ro"]
    depends_on:
      processor:
        condition: service_healthy

volumes:
  nats:
