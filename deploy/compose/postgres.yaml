# stowage on PostgreSQL, for development: nothing here authenticates. See docs/how-to/deploy.md.
name: stowage-postgres

services:
  stowage:
    extends: {file: compose.yaml, service: stowage}
    volumes:
      - ./postgres-storage.yaml:/etc/stowage/config/storage.yaml:ro
    networks: !override [default, postgres]
    depends_on: !override
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment: {POSTGRES_USER: stowage, POSTGRES_HOST_AUTH_METHOD: trust}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [postgres]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stowage]
      interval: 5s
      timeout: 5s
      retries: 12
    restart: unless-stopped

networks:
  postgres: {internal: true}

volumes:
  postgres:
