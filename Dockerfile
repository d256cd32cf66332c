# docker buildx build --platform linux/amd64,linux/arm64 -t REGISTRY/webhook-gate:VERSION .

# The compiler runs on the builder's own architecture: emulating it would take an hour.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY .ci/build-static .ci/
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
COPY templates templates
RUN .ci/build-static "$TARGETARCH" /webhook-gate

FROM scratch
ARG VERSION=dev
ARG REVISION=unknown
ARG SOURCE=""
LABEL org.opencontainers.image.title="webhook-gate" \
      org.opencontainers.image.description="Waits until the apiserver can really call a release's webhooks" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.source="$SOURCE"
COPY --from=build /webhook-gate /webhook-gate
USER 65532:65532
ENTRYPOINT ["/webhook-gate"]
