global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gpumatrix
    static_configs:
      - targets: ["127.0.0.1:9470"]
    # Where `gpumatrix serve` has a token:
    # authorization:
    #   credentials_file: /etc/prometheus/gpumatrix-token

  # For `gpumatrix run --pushgateway URL`:
  # - job_name: pushgateway
  #   honor_labels: true
  #   static_configs:
  #     - targets: ["127.0.0.1:9091"]
