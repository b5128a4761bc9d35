# A supervisor, a node, NATS and a collector, on a network of their own. PROJECT must be writable by user 1000.
#
#     export NATS_PASSWORD=... ANTHROPIC_API_KEY=... PROJECT=~/shop
#     docker compose up --detach
#     docker compose exec supervisor proctor run --pool default --worker native "Fix total()"
name: proctor

x-proctor: &proctor
  build: {context: ../.., dockerfile: deploy/container/Containerfile}
  depends_on: [nats]
  restart: unless-stopped
  cap_drop: [ALL]
  # The sandbox makes a user namespace, and mounts in it. The default profiles forbid both, and
  # the kernel refuses a new /proc while parts of the old one are masked.
  security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

services:
  supervisor:
    <<: *proctor
    command: [serve, --nats, "nats://nats", --nats-plaintext]
    working_dir: /project
    environment:
      NATS_USER: proctor
      NATS_PASSWORD: ${NATS_PASSWORD:?}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    volumes: ["supervisor:/state", "${PROJECT:?}:/project"]
    stop_grace_period: 5m
  node:
    <<: *proctor
    command: [node, --nats, "nats://nats", --nats-plaintext, --pool, default]
    environment:
      NATS_USER: proctor
      NATS_PASSWORD: ${NATS_PASSWORD:?}
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    volumes: ["node:/state"]
    stop_grace_period: 35m
  nats:
    image: nats:2.10
    command: [--config, /etc/nats.conf]
    environment:
      NATS_PASSWORD: ${NATS_PASSWORD:?}
    volumes: ["./nats.conf:/etc/nats.conf:ro"]
    restart: unless-stopped
  collector:
    image: otel/opentelemetry-collector-contrib:0.128.0
    environment:
      COLLECTOR_HOST: 0.0.0.0
      TRACES_ENDPOINT:
    volumes: ["../telemetry/collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]
    ports: ["127.0.0.1:8889:8889"]
    restart: unless-stopped

volumes:
  supervisor:
  node:
