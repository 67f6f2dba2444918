apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  - name: main
    embedded: {} # <data dir>/main.redb
  - name: scratch
    embedded: {}
default:
  cluster: main
  prefix: /registry
overrides:
  # Notes have a cluster of their own, and each goes an hour after its last write.
  - resource: notes.example.com
    cluster: scratch
    ttl: 1h
cohabitation:
  # One set of widgets under two groups, stored as the first.
  - [widgets.example.com, widgets.legacy.example.com]
