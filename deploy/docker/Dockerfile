# From the root of a checkout: docker build -f deploy/docker/Dockerfile -t stagger:local .
FROM rust:1.100-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path app/cli --root /built

# With a shell, since tasks need one. A new volume that is mounted at /var/lib/stagger-archive inherits its owner.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 stagger \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/stagger --create-home stagger \
    && install -d -o stagger -g stagger -m 700 /var/lib/stagger-archive
COPY --from=build /built/bin/stagger /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/stagger
EXPOSE 7400
ENTRYPOINT ["stagger"]
CMD ["--help"]
