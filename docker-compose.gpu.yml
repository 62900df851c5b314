# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --detach
x-gpu: &gpu
  image: wvprompt:local-gpu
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

services:
  provider: *gpu
  worker: *gpu
