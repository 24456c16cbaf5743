# kvhost with the llama.cpp engine, for CPUs. From the root of a clone:
#   docker build -f packaging/Dockerfile -t kvhost .
FROM mambaorg/micromamba:2 AS micromamba

FROM golang:1.26-bookworm AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN make llama CACHE=/opt/kvhost

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -r /var/lib/apt/lists \
    && install -d -o 65532 -g 65532 /var/cache/kvhost
# kvhost-llama finds its library at the path where it was built.
COPY --from=build /opt/kvhost /opt/kvhost
COPY --from=build /src/bin/kvhost /src/bin/kvhost-llama /usr/local/bin/
USER 65532:65532
EXPOSE 8000
# tini passes signals on, and reaps the children of a connector that was killed.
ENTRYPOINT ["tini", "--", "kvhost"]
CMD ["serve"]
