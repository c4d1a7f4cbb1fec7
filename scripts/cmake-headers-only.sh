#!/bin/bash
# Stands in for cmake when ibverbs-sys runs it. That crate wants only the headers of its copy of
# rdma-core, which configuring lays out. Linking rdma-core, and its probe of the linker, both fail in
# a path with spaces, so neither is run.
[[ $1 == --build ]] || exec cmake "$@" -D_LDSYMVER_SUCCESS=1
