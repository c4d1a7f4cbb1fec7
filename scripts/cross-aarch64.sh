# shellcheck shell=bash
# Sourced from the top of the checkout: lets cargo compile for aarch64 on x86-64, but for the linker.
PATH=$PWD/.cache/rust-aarch64/bin:$PATH
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
# ibverbs-sys configures rdma-core only for its headers, and that needs this machine's libnl.
export CC_aarch64_unknown_linux_gnu=cc
export BINDGEN_EXTRA_CLANG_ARGS="--sysroot=/usr/aarch64-linux-gnu -idirafter /usr/include"
