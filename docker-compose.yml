# docs/compose.md says how to log in, connect engines and set up alerts.
name: moescope

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # it rotates

x-probe: &probe
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 2m

x-after-secrets: &after-secrets
  secrets:
    condition: service_completed_successfully

services:
  # Makes the passwords and tokens that are missing, in a volume for each service, and ends.
  secrets:
    <<: *service
    image: python:3.11.17-slim-trixie
    command: [python, /opt/make_secrets.py, /secrets]
    restart: "no"
    network_mode: none
    read_only: true
    volumes:
      - ./deploy/make_secrets.py:/opt/make_secrets.py:ro
      - clickhouse-secrets:/secrets/clickhouse
      - collector-secrets:/secrets/collector
      - demo-secrets:/secrets/demo
      - grafana-secrets:/secrets/grafana
      - redis-secrets:/secrets/redis

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.8.34.13
    depends_on: *after-secrets
    environment:
      CLICKHOUSE_SKIP_USER_SETUP: "1" # users.xml does it
    volumes:
      - clickhouse-data:/var/lib/clickhouse
      - clickhouse-secrets:/run/secrets:ro
      - ./deploy/clickhouse/server.xml:/etc/clickhouse-server/config.d/moescope.xml:ro
      - ./deploy/clickhouse/users.xml:/etc/clickhouse-server/users.d/moescope.xml:ro
    ulimits:
      nofile: { soft: 262144, hard: 262144 }
    stop_grace_period: 1m
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O-, "http://clickhouse:8123/ping"]

  redis:
    <<: *service
    image: redis:8.8.2
    depends_on: *after-secrets
    command:
      - redis-server
      - /run/secrets/redis.conf
      - --maxmemory
      - ${REDIS_MAXMEMORY:-2gb}
      - --maxmemory-policy
      - volatile-lru
    ports:
      - 127.0.0.1:${REDIS_PORT:-6380}:6379
    volumes:
      - redis-data:/data
      - redis-secrets:/run/secrets:ro
    healthcheck:
      <<: *probe
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /run/secrets/password) redis-cli ping | grep -q PONG"]

  collector:
    <<: *service
    build:
      context: .
      target: collector
    depends_on:
      clickhouse:
        condition: service_healthy
      redis:
        condition: service_healthy
    environment:
      MOESCOPE_CONFIG: /etc/moescope/moescope.toml
      MOESCOPE_CLICKHOUSE_URL_FILE: /run/secrets/clickhouse-url
      MOESCOPE_INGEST_TOKEN_FILE: /run/secrets/ingest-token
      MOESCOPE_REDIS_URL_FILE: /run/secrets/redis-url
      MOESCOPE_TOKEN_FILE: /run/secrets/token
      # Passed on if they are set.
      MOESCOPE_WEBHOOK_URL:
      MOESCOPE_WEBHOOK_URL_FILE:
      MOESCOPE_WEBHOOK_SECRET:
      MOESCOPE_WEBHOOK_SECRET_FILE:
    ports:
      - 127.0.0.1:${COLLECTOR_PORT:-4318}:4318
      - 127.0.0.1:${COLLECTOR_GRPC_PORT:-4317}:4317
    volumes:
      - collector-data:/var/lib/moescope
      - collector-secrets:/run/secrets:ro
      - ${COLLECTOR_CONFIG_DIR:-./deploy/collector}:/etc/moescope:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 40s # it first stores what is under way
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/readyz')"]

  grafana:
    <<: *service
    image: grafana/grafana:13.2.4
    depends_on:
      collector:
        condition: service_healthy # it creates the database and the views
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource@4.23.2
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/admin-password
      GF_SECURITY_SECRET_KEY__FILE: /run/secrets/secret-key
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - grafana-data:/var/lib/grafana
      - grafana-secrets:/run/secrets:ro
      - ./deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/moescope.yaml:ro
      - ./deploy/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/moescope.yaml:ro
      - ./dashboards/grafana:/etc/grafana/dashboards:ro
    cap_drop: [ALL]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O-, "http://127.0.0.1:3000/api/health"]

  demo:
    <<: *service
    profiles: [demo]
    build:
      context: .
      target: demo
      args: [PIP_EXTRA_INDEX_URL]
    depends_on:
      collector:
        condition: service_healthy
    entrypoint: [sh, -c, 'MOESCOPE_TOKEN=$$(cat /run/secrets/ingest-token) exec "$$@"', sh]
    command: [python, -m, moescope_hooks.demo, '{"model": null, "duration_s": null}']
    environment:
      MOESCOPE_URL: http://collector:4318
      OMP_NUM_THREADS: "1"
    volumes:
      - demo-secrets:/run/secrets:ro
    stdin_open: true # the engine stops when its input closes
    init: true
    cap_drop: [ALL]

volumes:
  clickhouse-data:
  clickhouse-secrets:
  collector-data:
  collector-secrets:
  demo-secrets:
  grafana-data:
  grafana-secrets:
  redis-data:
  redis-secrets:
