# From the repository's root: docker build -f deploy/Dockerfile -t stowage:0.1.0 .
# Both stages are Debian 12, since the binary links to glibc and libgcc.
FROM docker.io/library/rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin stowage \
    && install -D --strip target/release/stowage /out/stowage \
    && mkdir /out/data

FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title="stowage" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/stowage /usr/local/bin/stowage
COPY --from=build --chown=65532:65532 /out/data /var/lib/stowage
COPY LICENSE NOTICE /usr/share/doc/stowage/
# By number, or the kubelet cannot verify runAsNonRoot.
USER 65532:65532
WORKDIR /var/lib/stowage
EXPOSE 7379 7380
ENTRYPOINT ["/usr/local/bin/stowage"]
CMD ["--help"]
