# Beside this file, put nixie.toml and a .env with POSTGRES_PASSWORD (letters and digits),
# NIXIE_SECRET_KEY, NIXIE_URL and your tools' secrets. Then:
#   docker compose up -d
#   docker compose run --rm web user add ana --role admin
x-nixie: &nixie
  build: {context: ../.., dockerfile: docs/deploy/Dockerfile}
  env_file: .env
  environment:
    DATABASE_URL: postgresql://nixie:${POSTGRES_PASSWORD:?}@database/nixie
  volumes: ["./nixie.toml:/home/nixie/nixie.toml:ro"]
  init: true
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  database:
    image: postgres:15
    command: -c max_connections=200
    environment: {POSTGRES_USER: nixie, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?}"}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck: {test: pg_isready -h 127.0.0.1 -U nixie, interval: 2s, retries: 30}
    restart: unless-stopped
  migrate:
    <<: *nixie
    command: migrate
    restart: "no"
    depends_on:
      database: {condition: service_healthy}
  web:
    <<: *nixie
    ports: ["127.0.0.1:8000:8000"] # for a TLS proxy on the host
  worker:
    <<: *nixie
    command: worker
    deploy: {replicas: 2}
    stop_grace_period: 11m # past the longest timeout (smtp's 600 s), so that a deploy makes no doubt
  scheduler:
    <<: *nixie
    command: scheduler

volumes:
  data:
