# NATS, the processor, and an example agent that loops until it is cancelled: docker compose up --build
services:
  nats:
    image: nats:2.11-alpine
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
    command: ["serve", "--http", "0.0.0.0:8470", "--log-format", "console"]
    environment:
      NATS_URL: nats://nats:4222
    ports: ["127.0.0.1:8470:8470"]
    depends_on:
      nats:
        condition: service_healthy
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/-/ready')"]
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
