version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package
      path: stowage/v1
      value: stowage.dev/go/stowagev1
plugins:
  - local: [go, tool, protoc-gen-go]
    out: stowagev1
    opt: module=stowage.dev/go/stowagev1
  - local: [go, tool, protoc-gen-go-grpc]
    out: stowagev1
    opt: module=stowage.dev/go/stowagev1
