apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  - name: main
    postgres: {url: "postgres://stowage@postgres:5432/stowage?sslmode=disable"}
