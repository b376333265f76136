# Two replicas on PostgreSQL. Either serves any task, so the balancer needs no affinity.
x-replica: &replica
  build: ../..
  environment:
    A2AD_STORE: postgres://a2ad:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/a2ad
    A2AD_LOG_FORMAT: json
    A2AD_DRAIN: 20s
  # The drain, the cancel grace (5s), and 3s to finish.
  stop_grace_period: 28s
  depends_on:
    postgres: { condition: service_healthy }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  replica-1: *replica
  replica-2: *replica

  balancer:
    image: haproxy:lts
    environment:
      LISTEN: ":50051"
      REPLICA_1: replica-1:50051
      REPLICA_2: replica-2:50051
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:50051:50051"]
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: a2ad
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, a2ad]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
