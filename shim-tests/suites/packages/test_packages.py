"""Each way to install, into a clean place outside the checkout, and then a loopback in the guest."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[3]
DIST = TOP / "dist"
SHIPPED = {"dmabuf-shim", "dmabuf-shim-loopback", "libdmabuf_shim.so", "libdmabuf_shim_dlsym.so"}
NO_RUST = {**os.environ, "PATH": "/usr/bin:/bin"}


def only(pattern):
    (path,) = DIST.glob(pattern)
    return path


def pip_install(prefix, requirement, **options):
    subprocess.check_call([sys.executable, "-m", "venv", prefix])
    return subprocess.run([prefix / "bin/pip", "install", requirement], capture_output=True, text=True, **options)


def from_wheel(prefix):
    installed = pip_install(prefix, only("*-py3-none-manylinux_2_28_*.whl"), env=NO_RUST)
    assert installed.returncode == 0, installed.stderr


def from_git(prefix):
    installed = pip_install(prefix, f"git+{TOP.as_uri()}")
    assert installed.returncode == 0, installed.stderr


def from_tarball(prefix):
    subprocess.check_call(["sha256sum", "--check", "SHA256SUMS"], cwd=DIST)
    prefix.mkdir()
    subprocess.check_call(["tar", "-xf", only("*.tar.gz"), "--strip-components", "1", "-C", prefix])


def from_make(prefix):
    subprocess.check_call(["make", "-C", TOP, "install", f"DESTDIR={prefix.parent}", f"PREFIX=/{prefix.name}"])


@pytest.mark.parametrize("install", [from_wheel, from_git, from_tarball, from_make])
def test_loopback_from_an_installed_copy(install, tmp_path):
    prefix = tmp_path / "prefix"
    install(prefix)
    command = prefix / "bin/dmabuf-shim"
    maps = [command, "run", "--hook-dlsym", "--", sys.executable, "-c", "print(open('/proc/self/maps').read())"]
    assert f"{prefix}/lib/dmabuf-shim/libdmabuf_shim_dlsym.so" in subprocess.check_output(maps, text=True, env=NO_RUST)

    loopback = [TOP / "scripts/vm.sh", command, "loopback", "--gpu", "0", "--size", "64K", "--json"]
    report = json.loads(subprocess.check_output(loopback, cwd=tmp_path))
    assert (report["verdict"], [pair["gpu"] for pair in report["pairs"]]) == ("cured", ["rocm:0", "cuda:0"])
    for pair in report["pairs"]:
        results = [case["result"] for case in pair["cases"]]
        assert results == [
            "DATA_OK",
            "REG_FAILED",
            "DATA_OK",
            "DATA_MISMATCH",
            *["DATA_OK"] * 4,
            "REG_FAILED",
            "DATA_OK",
        ]


def test_the_packages_hold_our_files_and_no_other_binary():
    with zipfile.ZipFile(only("*.whl")) as wheel, tarfile.open(only("*.tar.gz")) as tarball:
        in_wheel = {Path(name).name for name in wheel.namelist()}
        in_tarball = {Path(member.name).name for member in tarball if member.isfile()}
    subcommands = ["check", "run", "enable", "disable", "status", "path", "loopback", "doctor", "replay", "report"]
    pages = {"dmabuf-shim.1", *(f"dmabuf-shim-{name}.1" for name in subcommands)}
    texts = {"LICENSE-MIT", "LICENSE-APACHE", "README.md", "CHANGELOG.md", "_dmabuf-shim", "dmabuf-shim.fish"}
    assert in_tarball == SHIPPED | pages | texts
    assert in_wheel == in_tarball | {"METADATA", "RECORD", "WHEEL"}


def test_completion_works_and_the_enabled_library_outlasts_the_wheel(tmp_path):
    prefix, root = tmp_path / "prefix", tmp_path / "root"
    from_wheel(prefix)
    complete = 'source "$0"; COMP_WORDS=(dmabuf-shim check --li) COMP_CWORD=2; $(complete -p dmabuf-shim | grep -o "_dmabuf[^ ]*") dmabuf-shim --li check; echo "${COMPREPLY[@]}"'  # noqa: E501
    script = prefix / "share/bash-completion/completions/dmabuf-shim"
    assert subprocess.check_output(["bash", "-c", complete, script], text=True) == "--listen\n"

    command = prefix / "bin/dmabuf-shim"
    status = subprocess.check_output([command, "run", "--", "sh", "-c", '"$0" status --json $$; true', command])
    assert json.loads(status)["processes"][0]["version"] == only("*.whl").name.split("-")[1]

    root.mkdir()
    subprocess.check_call([command, "enable", "--root", root])
    subprocess.check_call([prefix / "bin/pip", "uninstall", "--yes", "dmabuf-shim"])
    library = f"{root}{(root / 'etc/ld.so.preload').read_text().strip()}"
    loaded = subprocess.run(["cat", "/proc/self/maps"], env={"LD_PRELOAD": library}, capture_output=True, text=True)
    assert (library in loaded.stdout, loaded.stderr, command.exists()) == (True, "", False)


def test_a_build_from_source_names_the_missing_tools(tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("bash", "cc", "git", "grep", "make", "pkg-config"):
        (tools / name).symlink_to(shutil.which(name))
    installed = pip_install(tmp_path / "prefix", f"git+{TOP.as_uri()}", env={**os.environ, "PATH": str(tools)})
    made = subprocess.run(
        ["make", "-s", "-C", TOP, "install"], capture_output=True, text=True, env={"PATH": str(tools)}
    )
    for failed in (installed, made):
        assert failed.returncode != 0 and "cargo (Rust" in failed.stderr and "  cmake\n" in failed.stderr, failed.stderr
