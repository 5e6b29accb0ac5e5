global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gpumatrix
    authorization:
      credentials_file: /run/secrets/token
    static_configs:
      - targets: ["exporter:9470"]
