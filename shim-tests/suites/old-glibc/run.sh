#!/bin/bash
# Runs the loader tests on the packaged libraries under glibc 2.28, where dlvsym lives in libdl.
set -euo pipefail
cd "$(dirname "$0")/../../.."
out=target/old-glibc
mkdir -p "$out"
ln -sfn ../../.cache "$out/cache"

cat >"$out/cc" <<'END'
#!/bin/bash
# Zig knows only the broader option.
set -- "${@/-Bsymbolic-functions/-Bsymbolic}"
exec "${0%/*}/cache/tools/bin/python" -m ziglang cc -target x86_64-linux-gnu.2.28 -fno-sanitize=undefined -w "$@"
END
cat >"$out/run" <<'END'
#!/bin/bash
prefix=${0%/*}/cache/glibc-2.28
glibc=$prefix/x86_64-conda-linux-gnu/sysroot/lib64
LD_PRELOAD=$TARGET_PRELOAD exec "$glibc/ld-2.28.so" --inhibit-cache --library-path "$TARGET_LIBRARIES:$glibc:$prefix/lib" "$@"
END
chmod +x "$out/cc" "$out/run"

CC=$out/cc MOCK_LIBS='-lunwind -lpthread -ldl' python3 shim-tests/fixtures/mocks/link_mocks.py target/debug "$out/mocks"
TEST_PRODUCT=target/portable/x86_64-unknown-linux-gnu/release TEST_MOCKS=$out/mocks TEST_CC=$PWD/$out/cc TEST_RUNNER=$PWD/$out/run \
    cargo test --locked --test quick -- loader:: hangs:: other_ioctls:: binaries:: threads_register_while --skip from_glibc_2_35
