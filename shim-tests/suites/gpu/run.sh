#!/bin/bash
# Runs the tests in target/gpu-kit on this machine's NVIDIA GPU. It needs no compiler, so the kit
# can be built elsewhere (`make gpu-kit`). It does need PyTorch, pytest and 41 GiB of free VRAM.
set -euo pipefail
cd "$(dirname "$0")/../../.."
if ! nvidia-smi --query-gpu=name,driver_version --format=csv,noheader; then
    echo "These tests need an NVIDIA GPU, and nvidia-smi finds none." >&2
    exit 1
fi
export TEST_PRODUCT=target/gpu-kit TEST_MOCKS=target/gpu-kit TEST_REAL_CUDA=${LD_LIBRARY_PATH:-/usr/lib}
status=0
# One at a time, since some of them watch the free VRAM.
target/gpu-kit/gpu --test-threads 1 || status=1
cat target/gpu-kit/sharing.txt || status=1
python3 -m pytest -q --tb=short -p no:cacheprovider shim-tests/suites/gpu || status=1
exit "$status"
