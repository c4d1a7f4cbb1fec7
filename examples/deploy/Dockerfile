# UNTESTED: this file has never been built.
#
# Adds the shim to a serving image. From the top of a checkout:
#   make dist
#   docker build -f examples/deploy/Dockerfile --build-arg BASE=your/serving-image -t serving-with-shim dist
ARG BASE
FROM ${BASE}

COPY dmabuf-shim-*.tar.gz /tmp/
RUN tar -xf /tmp/dmabuf-shim-*.tar.gz --strip-components 1 -C /usr/local && rm /tmp/dmabuf-shim-*.tar.gz

# This replaces any LD_PRELOAD in the base image. To keep that, start with `dmabuf-shim run --` instead.
ENV LD_PRELOAD=/usr/local/lib/dmabuf-shim/libdmabuf_shim.so
