# The image for docker-compose.yml. tools/local-image makes the same one without pulling a base.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p coracle-cli && tools/image-root target/release /image

FROM scratch
COPY --from=build /image /
