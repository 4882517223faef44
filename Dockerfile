# Any pair of Debian-family images will do, if the runtime's glibc is no older than the builder's.
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY . .
# Only dependencies are reused: cargo goes by file times, and would take an older checkout for built.
RUN --mount=type=cache,id=talos-image-cache-target,target=/build/target,sharing=locked \
    cargo clean --release --locked --package talos-image-cache \
    && cargo build --release --locked \
    && cp target/release/talos-image-cache /talos-image-cache

FROM ${RUNTIME_IMAGE}
# Test harnesses run sh, find, head and curl from this image. /data is open to all so that any UID can own the store.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 0777 /data
COPY --from=build /talos-image-cache /usr/local/bin/talos-image-cache
COPY LICENSE /usr/share/doc/talos-image-cache/LICENSE
LABEL org.opencontainers.image.title="talos-image-cache" \
      org.opencontainers.image.description="A pull-through cache for the Talos Image Factory" \
      org.opencontainers.image.licenses="Apache-2.0"
# Variables rather than arguments, so that they outlast a replaced command and reach `exec ... talos-image-cache list`.
ENV TALOS_IMAGE_CACHE_DATA_DIR=/data \
    TALOS_IMAGE_CACHE_LISTEN=0.0.0.0:8080
USER 65532:65532
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["talos-image-cache"]
CMD ["serve"]
