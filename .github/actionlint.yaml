self-hosted-runner:
  labels: [gpu, multi-gpu, xpu, perf]
