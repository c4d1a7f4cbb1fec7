"""The aarch64 wheel and tarball under qemu-user, over the mocks that aarch64.sh has built."""

import json
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[3]
MOCKS = TOP / "target/aarch64/mocks"


def emulate(*command, preload=""):
    variables = ["-E", f"LD_LIBRARY_PATH={MOCKS}/verbs:{MOCKS}/cuda", "-E", f"LD_PRELOAD={preload}"]
    return subprocess.check_output(
        ["qemu-aarch64-static", "-L", "/usr/aarch64-linux-gnu", *variables, *command], text=True
    )


def from_wheel(folder):
    (wheel,) = TOP.glob("dist/*-manylinux_2_28_aarch64.whl")
    zipfile.ZipFile(wheel).extractall(folder)


def from_tarball(folder):
    (tarball,) = TOP.glob("dist/*-aarch64.tar.gz")
    tarfile.open(tarball).extractall(folder)  # noqa: SIM115


@pytest.mark.parametrize("unpack", [from_wheel, from_tarball])
def test_the_packaged_worker_gets_the_right_bytes_only_with_the_packaged_library(unpack, tmp_path):
    unpack(tmp_path)
    files = {path.name: path for path in tmp_path.rglob("*") if path.is_file() and "share" not in path.parts}
    for path in files.values():
        path.chmod(0o755)
    assert "check" in emulate(files["dmabuf-shim"], "--help")

    # qemu-user cannot start the command's children, so this does what `check` would.
    link = {"nic": "mock0", "patience": {"secs": 5, "nanos": 0}}
    job = json.dumps(
        {"Case": {"case": "shim_linked", "gpu": {"vendor": "cuda", "index": 0}, "link": link, "size": 4096}}
    )
    preloads = ["", files["libdmabuf_shim.so"], files["libdmabuf_shim_dlsym.so"]]
    answers = [emulate(files["dmabuf-shim-loopback"], job, preload=preload) for preload in preloads]
    assert [json.loads(answer.splitlines()[-1])["result"] for answer in answers] == ["REG_FAILED", "DATA_OK", "DATA_OK"]
