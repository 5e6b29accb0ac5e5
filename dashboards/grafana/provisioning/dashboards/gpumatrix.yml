apiVersion: 1
providers:
  - name: gpumatrix
    folder: gpumatrix
    type: file
    options:
      path: /etc/grafana/dashboards
