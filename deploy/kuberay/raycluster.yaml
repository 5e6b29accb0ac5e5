# A pool of L4, H100, B200 and MI300 that scales from zero. Needs KubeRay 1.6 or newer.
# Set the two images and the node selectors to your cluster's: see docs/deploy.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: gpumatrix
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # the operator keeps the token in a Secret
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2 # the one that scales by label
    idleTimeoutSeconds: 600
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # so that no test runs here
    template:
      spec:
        containers:
          - name: ray-head
            image: registry.example.com/gpumatrix-node:cuda
            resources:
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: l4
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      labels:
        ray.io/accelerator-type: L4 # what `gpumatrix run --wait` asks the autoscaler for
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-L4
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: registry.example.com/gpumatrix-node:cuda
              env:
                - {name: RAY_memory_monitor_refresh_ms, value: "0"} # or Ray kills agents
              resources:
                limits: {nvidia.com/gpu: "1", cpu: "7", memory: 24Gi}
    - groupName: h100
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      labels:
        ray.io/accelerator-type: H100
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: registry.example.com/gpumatrix-node:cuda
              env:
                - {name: RAY_memory_monitor_refresh_ms, value: "0"}
              resources:
                limits: {nvidia.com/gpu: "2", cpu: "24", memory: 128Gi}
    - groupName: b200
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      labels:
        ray.io/accelerator-type: B200
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-B200
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: registry.example.com/gpumatrix-node:cuda
              env:
                - {name: RAY_memory_monitor_refresh_ms, value: "0"}
              resources:
                limits: {nvidia.com/gpu: "2", cpu: "24", memory: 128Gi}
    - groupName: mi300
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      labels:
        ray.io/accelerator-type: AMD-Instinct-MI300X-OAM
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM
          tolerations:
            - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: registry.example.com/gpumatrix-node:rocm
              env:
                - {name: RAY_memory_monitor_refresh_ms, value: "0"}
              resources:
                limits: {amd.com/gpu: "2", cpu: "24", memory: 128Gi}
