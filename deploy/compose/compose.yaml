# stowage on two etcd clusters, for development: nothing here authenticates. See docs/how-to/deploy.md.
name: stowage

x-etcd: &etcd
  image: gcr.io/etcd-development/etcd:v3.6.17
  entrypoint: [/usr/local/bin/etcd]
  networks: [etcd]
  restart: unless-stopped

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  retries: 12

services:
  stowage:
    image: stowage:0.1.0
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [serve, --config=/etc/stowage/config, --config=/etc/stowage/notes.yaml]
    volumes:
      - ./config:/etc/stowage/config:ro
      - ../../examples/quickstart/notes.yaml:/etc/stowage/notes.yaml:ro
    ports:
      - 127.0.0.1:7379:7379
      - 127.0.0.1:7380:7380
    networks: [default, etcd]
    depends_on:
      etcd-main: {condition: service_healthy}
      etcd-events: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, /usr/local/bin/stowage, backends, "--server=127.0.0.1:7379"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    restart: unless-stopped

  etcd-main:
    <<: *etcd
    command:
      - --name=main
      - --data-dir=/var/lib/etcd/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd-main:2379
      - --listen-peer-urls=http://127.0.0.1:2380
    volumes: ["etcd-main:/var/lib/etcd"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, /usr/local/bin/etcdctl, "--endpoints=127.0.0.1:2379", endpoint, health]

  etcd-events:
    <<: *etcd
    command:
      - --name=events
      - --data-dir=/var/lib/etcd/data
      - --listen-client-urls=http://0.0.0.0:2479
      - --advertise-client-urls=http://etcd-events:2479
      - --listen-peer-urls=http://127.0.0.1:2480
    volumes: ["etcd-events:/var/lib/etcd"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, /usr/local/bin/etcdctl, "--endpoints=127.0.0.1:2479", endpoint, health]

networks:
  etcd: {internal: true}

volumes:
  etcd-main:
  etcd-events:
