name: talos-image-cache

services:
  cache:
    image: localhost/talos-image-cache
    build: ../..
    restart: unless-stopped
    ports:
      - "8080:8080"
      - "127.0.0.1:8081:8081"  # the status page and /metrics
    environment:
      TALOS_IMAGE_CACHE_OPS_LISTEN: 0.0.0.0:8081
      TALOS_IMAGE_CACHE_MAX_SIZE: 20GiB
      TALOS_IMAGE_CACHE_DRAIN_TIMEOUT: 25s
      # Passed on from your shell or an .env file, when set there. Each is a comma-separated list.
      TALOS_IMAGE_CACHE_SEED:
      TALOS_IMAGE_CACHE_REGISTRY:
      TALOS_IMAGE_CACHE_UPSTREAM:
    volumes:
      - data:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 128m
    stop_grace_period: 35s  # keep it 10 s longer than TALOS_IMAGE_CACHE_DRAIN_TIMEOUT
    healthcheck:  # healthy means seeded, so `up --wait` waits for the seeds
      test: [CMD, curl, --silent, --fail, "http://127.0.0.1:8080/readyz"]
      interval: 5s
      start_period: 1h

volumes:
  data:
