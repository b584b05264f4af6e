# The gateway alone:
#
#     docker build -t tower-mend-gateway .
#     docker run -p 127.0.0.1:8080:8080 tower-mend-gateway --upstream https://api.anthropic.com

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p tower-mend-gateway

# This base has the C library and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/tower-mend-gateway /usr/local/bin/
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/tower-mend-gateway", "--listen", "0.0.0.0:8080"]
