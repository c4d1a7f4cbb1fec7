# NOT RUN: this file has never been built.
#
# Adds the shim to every process of a serving image. From the top of a checkout:
#   make dist
#   docker build -f examples/deploy/Dockerfile --build-arg BASE=your/serving-image -t serving-with-shim dist
ARG BASE

# Installing needs root. It has a stage of its own, so that the image keeps the user of its base.
FROM ${BASE} AS installed
USER 0
COPY dmabuf-shim-*.tar.gz /tmp/
RUN tar -xf /tmp/dmabuf-shim-*-"$(uname -m)".tar.gz --strip-components 1 --no-same-owner -C /usr/local \
    && /usr/local/bin/dmabuf-shim enable

FROM ${BASE}
COPY --from=installed /usr/local/bin/dmabuf-shim /usr/local/bin/
COPY --from=installed /usr/local/lib/dmabuf-shim /usr/local/lib/dmabuf-shim
COPY --from=installed /usr/local/lib/dmabuf-shim-enabled /usr/local/lib/dmabuf-shim-enabled
COPY --from=installed /etc/ld.so.preload /etc/
