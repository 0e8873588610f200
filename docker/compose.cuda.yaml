# Add this file after compose.yaml to run the backend and the workers on an NVIDIA GPU.
x-cuda: &cuda
  image: maskloop:cuda
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  backend:
    <<: *cuda
    build:
      args: { TORCH: cu130 }
  worker: *cuda
