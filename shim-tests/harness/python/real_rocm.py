"""A pytest plugin for tests that run in the guest, on the real ROCm that VM_ROCM names."""

import pytest
from ranks import REAL_ROCM


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Puts the runtime's version in each test's name."""
    if REAL_ROCM is None:
        raise pytest.UsageError("These tests need a real ROCm: run `make test-stacks`.")
    metafunc.fixturenames.append("rocm")
    metafunc.parametrize("rocm", [f"real-ROCm-{(REAL_ROCM / 'installed').read_text().strip()}"])
