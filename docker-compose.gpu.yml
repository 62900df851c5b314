# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --detach
x-gpu: &gpu
  build:
    context: .
    dockerfile: Dockerfile.gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

# Each has its own tag, as two builds of one tag collide. They share their layers.
services:
  provider: {<<: *gpu, image: "wvprompt:local-gpu-provider"}
  worker: {<<: *gpu, image: "wvprompt:local-gpu-worker"}
