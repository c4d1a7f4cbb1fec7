#!/bin/bash
# Runs cargo-mutants on the policy, flag and offset code. .cargo/mutants.toml names the files, and
# explains each mutant that no test can kill.
set -euo pipefail
cd "$(dirname "$0")/../../.."
if [[ ! -x .cache/mutants/bin/cargo-mutants ]]; then
    echo "Installing cargo-mutants from crates.io into .cache/mutants" >&2
    cargo install --quiet --locked --root .cache/mutants cargo-mutants
fi

# The tests preload the library instead of linking it, so cargo does not rebuild it for them.
cat >target/cargo-for-mutants <<'END'
#!/bin/bash
[[ $1 == test ]] || exec cargo "$@"
cargo build --locked -p dmabuf-shim -p dmabuf-shim-dlsym || exit
[[ $* != *--no-run* ]] || exec cargo test --locked -p shim-tests --test quick --no-run
# The first failure settles a mutant, so the quickest groups come first.
cargo test --locked -p dmabuf-shim --lib || exit
for group in refusals properties cuda settings grace repair causes sharing field_reports transfers \
    entry_points rocm_vmm mapping_table stale_endings stale_regions stale_on_mocks placement loader rocm faults; do
    TEST_PRODUCT=target/debug cargo test --locked -p shim-tests --test quick -- "$group::" || exit
done
END
chmod +x target/cargo-for-mutants
# The mutants are made in a copy of the tree, which leaves out the ignored mocks.
CARGO=$PWD/target/cargo-for-mutants TEST_MOCKS=$PWD/target/mocks \
    .cache/mutants/bin/cargo-mutants mutants --gitignore true --output target --timeout 60 -p dmabuf-shim "$@"
