# NOT RUN: this file has never been built.
#
# Adds the shim to every process of a serving image. From the top of a checkout:
#   make dist
#   docker build -f examples/deploy/Dockerfile --build-arg BASE=your/serving-image -t serving-with-shim dist
ARG BASE
FROM ${BASE}

COPY dmabuf-shim-*.tar.gz /tmp/
RUN tar -xf /tmp/dmabuf-shim-*-"$(uname -m)".tar.gz --strip-components 1 -C /usr/local \
    && rm /tmp/dmabuf-shim-*.tar.gz \
    && dmabuf-shim enable
