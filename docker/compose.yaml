# docker compose --file docker/compose.yaml run --rm gpu demo
name: survbind

services:
  cpu: &survbind
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: survbind
    pull_policy: build
    user: ${SURVBIND_USER:-1000:1000}
    init: true
    shm_size: 8gb # processes of one run pass tensors through shared memory
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - type: bind
        source: ${DATA:?set DATA to the folder that holds the table and its files}
        target: /data
        read_only: true
      - type: bind
        source: ${WORK:?set WORK to an existing folder for configs and runs}
        target: /work
      - cache:/cache

  gpu:
    <<: *survbind
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  cache: # downloaded encoders
