# The demo agent, with its tasks in SQLite.
services:
  a2ad:
    build: ../..
    image: a2ad
    environment:
      A2AD_STORE: sqlite:/data/tasks.db
      A2AD_LOG_FORMAT: json
      A2AD_DRAIN: 20s
    # The drain, the cancel grace (5s), and 3s to finish.
    stop_grace_period: 28s
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["tasks:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  tasks:
