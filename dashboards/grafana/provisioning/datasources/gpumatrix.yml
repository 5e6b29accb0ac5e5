apiVersion: 1
datasources:
  - name: gpumatrix
    uid: gpumatrix
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    jsonData:
      timeInterval: 30s
