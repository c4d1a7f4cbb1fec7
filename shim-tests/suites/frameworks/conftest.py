import subprocess
from collections.abc import Iterator

import pytest


@pytest.fixture(scope="session", autouse=True)
def peermem_that_does_not_work() -> Iterator[None]:
    """UCX registers CUDA memory plainly only if it sees a peer-memory module. The other transports never look."""
    pretend = "mount -t tmpfs tmpfs /sys/kernel/mm && install -D /dev/null /sys/kernel/mm/memory_peers/nv_mem/version"
    subprocess.run(pretend, shell=True, check=True)
    yield
    subprocess.run(["umount", "/sys/kernel/mm"], check=True)
