# Run ./setup the first time: it writes the secrets to .env.
name: stagger

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-stagger: &stagger
  <<: *confined
  image: stagger:local
  pull_policy: never
  read_only: true

x-server: &server
  <<: *stagger
  depends_on: [nats]
  networks: [servers]
  tmpfs: [/tmp]
  environment:
    STAGGER_TOKEN: ${ADMIN_TOKEN:?run ./setup}
    STAGGER_METRICS_TOKEN: ${METRICS_TOKEN:?run ./setup}
    STAGGER_NATS: nats://server:${NATS_SERVER_PASSWORD:?run ./setup}@nats:4222
    STAGGER_DATA: /var/lib/stagger/data
    # The volume `archive` shares this machine's disk. To survive its loss, set an object store's URL and credentials here.
    STAGGER_ARCHIVE: /var/lib/stagger-archive
    STAGGER_PEERS: 1=server1:7400,2=server2:7400,3=server3:7400
    STAGGER_LISTEN: 0.0.0.0:7400
    STAGGER_SQL_LISTEN: 0.0.0.0:5432
    # Their network never leaves this machine, and no task is on it.
    STAGGER_ALLOW_PLAIN_HTTP: "true"
    STAGGER_ALLOW_PLAIN_NATS: "true"
  healthcheck:
    test: [CMD, stagger, token, list]
    start_period: 1m
    interval: 5s

services:
  server1:
    <<: *server
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
    command: [server, --id, "1"]
    ports: ["127.0.0.1:7400:7400"]
    volumes: ["server1:/var/lib/stagger", "archive:/var/lib/stagger-archive"]

  server2:
    <<: *server
    command: [server, --id, "2"]
    ports: ["127.0.0.1:7401:7400"]
    volumes: ["server2:/var/lib/stagger", "archive:/var/lib/stagger-archive"]

  server3:
    <<: *server
    command: [server, --id, "3"]
    ports: ["127.0.0.1:7402:7400"]
    volumes: ["server3:/var/lib/stagger", "archive:/var/lib/stagger-archive"]

  worker:
    <<: *stagger
    # With no --data, each replica locks an unused directory in the volume.
    command: [worker]
    deploy: { replicas: 2 }
    # Workers therefore also stop first, while a leader can still acknowledge their results.
    depends_on: [server1, server2, server3]
    stop_grace_period: 10m
    # Reaps the orphaned processes of tasks.
    init: true
    networks: [workers]
    working_dir: /jobs
    volumes: ["${JOBS:-../../examples}:/jobs:ro", "workers:/var/lib/stagger", "scratch:/tmp"]
    environment:
      STAGGER_TOKEN: ${WORKER_TOKEN:?run ./setup}
      STAGGER_NATS: nats://worker:${NATS_WORKER_PASSWORD:?run ./setup}@nats:4222
      # This network never leaves the machine either, and no container has the capability to capture packets.
      STAGGER_ALLOW_PLAIN_NATS: "true"

  nats:
    <<: *confined
    image: nats:2.15-alpine
    entrypoint: [sh, /etc/nats/config/start]
    command: [--addr, 0.0.0.0, --store_dir, /data]
    read_only: true
    networks: [servers, workers]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["../nats:/etc/nats/config:ro", "nats:/data"]
    environment:
      NATS_SERVER_PASSWORD: ${NATS_SERVER_PASSWORD:?run ./setup}
      NATS_WORKER_PASSWORD: ${NATS_WORKER_PASSWORD:?run ./setup}
      NATS_SUBSCRIBER_PASSWORD: ${NATS_SUBSCRIBER_PASSWORD:?run ./setup}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.3
    networks: [servers]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets:
      - { source: metrics_token, target: /etc/prometheus/metrics.token }

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.33.1
    # The empty listen address disables clustering.
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    networks: [servers]
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ../prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    networks: [servers]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards/stagger:ro
      - grafana:/var/lib/grafana
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./setup}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      STAGGER_PROMETHEUS_URL: http://prometheus:9090
      STAGGER_SQL_ADDRESS: server1:5432
      STAGGER_SQL_SSLMODE: disable
      STAGGER_READ_TOKEN: ${READ_TOKEN:?run ./setup}

secrets:
  metrics_token: { environment: METRICS_TOKEN }

networks:
  servers:
  workers:

volumes:
  server1:
  server2:
  server3:
  archive:
  workers:
  scratch:
  nats:
  prometheus:
  alertmanager:
  grafana:
