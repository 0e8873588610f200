# Label Studio on PostgreSQL, Redis, the backend and its workers. See docs/team.md.
name: maskloop

x-maskloop: &maskloop
  image: maskloop:cpu
  user: maskloop
  init: true
  # Training's loaders pass batches through shared memory, of which Docker gives 64 MB. This is only a ceiling.
  shm_size: 8gb
  restart: unless-stopped
  environment:
    LABEL_STUDIO_URL: http://label-studio:8080
    MASKLOOP_EDITOR_URL: http://localhost:8080 # where the project page sends browsers
    LABEL_STUDIO_API_KEY: ${LABEL_STUDIO_API_KEY:?set it in docker/.env}
    BASIC_AUTH_USER: ${BASIC_AUTH_USER:?set it in docker/.env}
    BASIC_AUTH_PASS: ${BASIC_AUTH_PASS:?set it in docker/.env}
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in docker/.env}@redis:6379/0
  volumes:
    - workspace:/workspace
    - models:/home/maskloop/.cache
  depends_on:
    label-studio: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  backend:
    <<: *maskloop
    # Only this service builds the image: two builds of one tag race. It is never pulled.
    build: { context: .., dockerfile: docker/Dockerfile }
    pull_policy: build
    command: [serve, --host, 0.0.0.0, --port, "9090"]
    ports: ["${PUBLISH_ON:-127.0.0.1}:9090:9090"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import httpx, os;
          auth = os.environ["BASIC_AUTH_USER"], os.environ["BASIC_AUTH_PASS"];
          httpx.get("http://127.0.0.1:9090/health", auth=auth).raise_for_status()
      start_period: 30s

  worker:
    <<: *maskloop
    pull_policy: never
    command: [worker]
    deploy: { replicas: 2 }
    healthcheck:
      test: [CMD-SHELL, 'find "$$MASKLOOP_WORKSPACE/state/workers" -name "$$(hostname)-*" -mmin -1 | grep -q .']
      start_period: 30s

  label-studio:
    image: heartexlabs/label-studio:1.23.2
    user: "1001"
    restart: unless-stopped
    command: [label-studio, start, --no-browser, --enable-legacy-api-token, --port, "8080"]
    environment:
      DJANGO_DB: default
      POSTGRE_HOST: postgres
      POSTGRE_PORT: "5432"
      POSTGRE_NAME: postgres
      POSTGRE_USER: postgres
      POSTGRE_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      LABEL_STUDIO_USERNAME: ${LABEL_STUDIO_EMAIL:?set it in docker/.env}
      LABEL_STUDIO_PASSWORD: ${LABEL_STUDIO_PASSWORD:?set it in docker/.env}
      LABEL_STUDIO_USER_TOKEN: ${LABEL_STUDIO_API_KEY:?set it in docker/.env}
      DISABLE_SIGNUP_WITHOUT_LINK: "true"
      # The editor add-on, from the volume below.
      PYTHONPATH: /addon
      DJANGO_SETTINGS_MODULE: maskloop_addon.settings
      # Both are needed before it calls a backend on a private address.
      ML_BLOCK_LOCAL_IP: "false"
      SSRF_PROTECTION_ENABLED: "false"
      COLLECT_ANALYTICS: "false"
      LATEST_VERSION_CHECK: "false"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
    # Its tips route fetches from this host, and has no setting.
    extra_hosts: ["raw.githubusercontent.com:127.0.0.1"]
    ports: ["${PUBLISH_ON:-127.0.0.1}:8080:8080"]
    volumes:
      - studio:/label-studio/data
      - ../ml_backend/maskloop/studio/addon:/addon/maskloop_addon:ro
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python3, -c, 'import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/health")']
      start_period: 2m

  postgres:
    image: postgres:17-bookworm
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s

  redis:
    image: redis:7-bookworm
    user: redis
    restart: unless-stopped
    # Nothing is saved: the next sync queues a lost job again.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in docker/.env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in docker/.env}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s

volumes:
  workspace:
  models:
  studio:
  postgres:
