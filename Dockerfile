# docker build -t catraca .
# docker run -p 8080:8080 -v ./policy.toml:/etc/catraca/policy.toml:ro -v catraca:/data catraca serve --upstream URL
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package catraca-cli

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 catraca && install --directory --owner catraca /data
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/catraca /usr/local/bin/
USER 10001
# The default store is a SQLite file in the working directory.
WORKDIR /data
VOLUME /data
ENV CATRACA_LISTEN=0.0.0.0:8080 CATRACA_POLICY=/etc/catraca/policy.toml
EXPOSE 8080
ENTRYPOINT ["catraca"]
CMD ["serve"]
