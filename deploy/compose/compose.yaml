# The exporter with its web pages, Prometheus and Grafana, each on this machine's loopback.
name: gpumatrix

services:
  exporter:
    build:
      context: ../..
      dockerfile: deploy/compose/Dockerfile
    command: gpumatrix serve --host 0.0.0.0 --port 9470 --token-file /run/secrets/token
    environment:
      GPUMATRIX_STORE: ${GPUMATRIX_STORE:?set it to the postgresql URL of the store}
      GPUMATRIX_PUBLIC_URL: ${GPUMATRIX_PUBLIC_URL:-http://127.0.0.1:9470}
    secrets: [token]
    ports: ["127.0.0.1:9470:9470"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    secrets: [token]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for admin}
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ../../dashboards/grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../dashboards/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

secrets:
  token:
    environment: GPUMATRIX_SERVE_TOKEN

volumes:
  prometheus:
  grafana:
