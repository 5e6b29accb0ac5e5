self-hosted-runner:
  labels: [l4, b200, h100, nvidia-h100-1, linux-mi300-gpu-1]
