# One container per service. They meet at the sockets in the shared data volume.
#
#   docker compose up --detach
#   docker compose exec worker orchestrator run -f /src/examples/hello.yaml
x-service: &service
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - data:/data

services:
  broker:
    <<: *service
    command: [orchestratord, broker]
  scheduler:
    <<: *service
    command: [orchestratord, scheduler]
    depends_on: [broker]
  sessiond:
    <<: *service
    command: [orchestratord, sessiond]
    depends_on: [broker]
  auditd:
    <<: *service
    command: [orchestratord, auditd]
    depends_on: [broker]
  worker:
    <<: *service
    command: [orchestratord, worker]
    # They start in any order. This is for the stop: a draining worker still has to report.
    depends_on: [scheduler, sessiond]
    stop_grace_period: 30s
    volumes:
      - data:/data
      - workspace:/workspace

volumes:
  data:
  workspace:
