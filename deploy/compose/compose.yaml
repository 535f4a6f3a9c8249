# A fleet on one machine. Copy .env.example to .env, fill it in, then:
#   docker compose up --detach --build --scale worker=4
name: tokenmill

x-tokenmill: &tokenmill
  image: tokenmill:0.3.0
  # The image is built here. A registry's image of that name would be a stranger's.
  pull_policy: never
  user: ${TOKENMILL_USER:?set it in .env to the owner of TOKENMILL_DATA, as UID:GID}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &environment
    TOKENMILL_REDIS_URL: redis://redis:6379
    TOKENMILL_REDIS_PASSWORD: &password ${TOKENMILL_REDIS_PASSWORD:?set it in .env, for example to the output of `openssl rand -hex 24`}
    # These are passed on if .env sets them.
    HF_TOKEN:
    HF_ENDPOINT:
  volumes:
    - /tmp
    # Clients send absolute paths, so the folder has the same path inside and out.
    - type: bind
      source: &data ${TOKENMILL_DATA:?set it in .env to the absolute path of the folder that jobs may use}
      target: *data
      bind: {create_host_path: false}
  depends_on:
    redis: {condition: service_healthy}

services:
  redis:
    image: docker.io/library/redis:8-alpine
    # The password goes in through stdin, since any user of the machine can read a command's arguments.
    entrypoint:
      - sh
      - -c
      - |
        escaped=$$(printenv REDISCLI_AUTH | sed 's/["\\]/\\&/g')
        exec redis-server - "$$@" <<END
        requirepass "$$escaped"
        END
      - redis
    command: [--appendonly, "yes", --maxmemory, 3gb, --maxmemory-policy, noeviction]
    user: redis
    read_only: true
    cap_drop: [ALL]
    environment:
      REDISCLI_AUTH: *password
    ports: ["127.0.0.1:${TOKENMILL_REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 2m
    restart: unless-stopped

  declare:
    <<: *tokenmill
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [declare, &name "${TOKENMILL_MODEL_NAME:?set it in .env to the name that jobs will use}"]

  worker:
    <<: *tokenmill
    command:
      - worker
      - --model=${TOKENMILL_MODEL_NAME}=${TOKENMILL_MODEL:?set it in .env to a GGUF file or tokenizer folder under TOKENMILL_DATA, or a URL}
      - --root=${TOKENMILL_DATA}
      - --metrics-port=9090
    # A daemon runs one worker for each core of its quota.
    cpus: ${TOKENMILL_CPUS:-1}
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9090/readyz')"]
      start_period: 1m
    stop_grace_period: 30s
    restart: unless-stopped

  serve:
    <<: *tokenmill
    command: [serve, --model, *name, --root, *data, --host=0.0.0.0, --port=8080]
    environment:
      <<: *environment
      TOKENMILL_SERVE_TOKEN: ${TOKENMILL_SERVE_TOKEN:?set it in .env, for example to the output of `openssl rand -hex 24`}
    ports: ["127.0.0.1:${TOKENMILL_SERVE_PORT:-8080}:8080"]
    depends_on:
      declare: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/readyz')"]
      start_period: 1m
    stop_grace_period: 15s
    restart: unless-stopped

volumes:
  redis:
