"""Link the mocks' static archives into shared libraries under their real names.

Usage: link_mocks.py ARCHIVES OUT [WHEEL_FOLDER...]

With wheels, each mock also gets a stub for whatever else they import from it, and libraries that
they only link against get stand-ins.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MOCKS = Path(__file__).parent / "mocks"
VERBS = MOCKS / "verbs"
NOT_SUPPORTED = 801
# What each profile's libraries do not have yet.
SINCE_7 = "hsa_amd_portable_export_dmabuf_v2|hipMemGetHandleForAddressRange"
SINCE_6_4 = f"hsa_amd_signal_wait_all|{SINCE_7}"
ROCM_PROFILES = {
    "5.5": (55, f"hsa_amd_portable_export|hsa_amd_vmem|hipMem(AddressReserve|Create|Map|SetAccess)|{SINCE_6_4}"),
    "6.0": (60, SINCE_6_4),
    "6.3": (63, SINCE_6_4),
    "6.4": (64, SINCE_7),
    "7.0": (70, "$"),
    "7.2": (72, "$"),
    "2026": (2026, "$"),
}
# Stable Rust cannot refer to a symbol weakly.
OPEN_DEVICE = """
__attribute__((weak)) int mock_open_device(const char *, unsigned, unsigned, void *);
int open_device_if_possible(const char *path, unsigned major, unsigned minor, void *serve)
{
    return mock_open_device ? mock_open_device(path, major, minor, serve) : -1;
}
"""
PRELOADS = {
    "libmock_host.so": ["host.c", "drivers.c", "stay_last.c"],
    "libmock_drivers.so": ["drivers.c"],
    "libioctl_spy.so": ["ioctl_spy.c"],
}
HIP_NODES = {"hipMemGetHandleForAddressRange": "hip_6.5"}


@dataclass(frozen=True)
class Mock:
    soname: str
    archive: str | None
    symbols: str
    node: str = ""
    needs: str = ""


HSA = Mock("libhsa-runtime64.so.1", "hsa", "hsa_", "ROCR_1")
ROCM = [
    HSA,
    Mock("libamdhip64.so.7", "hip", "_*hip[A-Z]", "hip_4.2", needs=HSA.soname),
    Mock("librocm_smi64.so.1", "hip", "rsmi_"),
]
CUDA = [
    Mock("libcuda.so.1", "cuda", "cu[A-Z]"),
    Mock("libcudart.so.12", "cudart", "_*cuda[A-Z]", "libcudart.so.12", needs="libcuda.so.1"),
    Mock("libnvidia-ml.so.1", "cudart", "nvml"),
]
CUDA_11_6 = Mock("libcuda.so.1", "cuda", "(?!cuMemGetHandleForAddressRange)cu[A-Z]")
STAND_INS = [
    Mock("libprotobuf.so.23", None, "_Z.*6google8protobuf|scc_info_"),
    Mock("libgrpc++.so.1", None, "_Z.*grpc"),
    Mock("libgrpc.so.10", None, "grpc_"),
    Mock("libgpr.so.10", None, "gpr_"),
]


def symbols(*arguments: str | Path) -> list[str]:
    listing = subprocess.run(["nm", "--just-symbols", *arguments], capture_output=True, text=True, check=True)
    return listing.stdout.split()


def link(output: Path, soname: str, version_script: str, source: str, *inputs: str | Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "exports.map").write_text(version_script)
        Path(scratch, "generated.c").write_text(source)
        options = f"-Wl,--gc-sections,-S,-soname,{soname},-rpath,$ORIGIN,--version-script,{scratch}/exports.map"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        runtime = shlex.split(os.environ.get("MOCK_LIBS", "-lpthread -ldl"))
        generated = f"{scratch}/generated.c"
        subprocess.run(
            [*compiler, "-shared", "-fPIC", "-O2", options, "-o", output, generated, *inputs, *runtime], check=True
        )


def symlink(path: Path, target: str | Path) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def pull_in(names: list[str]) -> str:
    """Source that makes the linker take these functions from an archive."""
    return "".join(f"void {name}(void); void *keep_{name} = (void *){name};\n" for name in names)


def link_gpu_mock(mock: Mock, archives: Path, folder: Path, imports: dict[str, str], profile: str = "7.0") -> None:
    number, absent = ROCM_PROFILES[profile]
    archive = [archives / f"libmock_{mock.archive}.a"] if mock.archive else []
    defined = symbols("--defined-only", "--extern-only", *archive) if archive else []
    written = [name for name in defined if re.match(f"{mock.symbols}|mock_(fail|calls)$", name)]
    written = [name for name in written if not re.match(absent, name)]
    stubs = [name for name in imports if re.match(mock.symbols, name) and name not in written]
    nodes: dict[str, list[str]] = {}
    for name in written + stubs:
        nodes.setdefault(mock.node and (imports.get(name) or HIP_NODES.get(name, mock.node)), []).append(name)
    script = "".join(f"{node} {{ global: {'; '.join(names)}; local: *; }};\n" for node, names in nodes.items())
    source = f"const unsigned mock_rocm_profile = {number};\n" + OPEN_DEVICE + pull_in(written)
    source += "".join(f"long {name}(void) {{ return {NOT_SUPPORTED if archive else 0}; }}\n" for name in stubs)
    needs = [folder / mock.needs] if mock.needs else []
    link(folder / mock.soname, mock.soname, script or "{ local: *; };", source, *archive, *needs)
    symlink(folder / re.sub(r"\.so\..*", ".so", mock.soname), mock.soname)


def link_verbs(archives: Path, out: Path) -> None:
    script = (VERBS / "libibverbs.map").read_text()
    variants: list[tuple[str, str, str, list[str]]] = [
        ("verbs", "libibverbs.so.1", script, []),
        ("verbs-ubuntu", "libibverbs.so.1", script, ["-Wl,-Bsymbolic-functions"]),
        ("verbs-28", "libibverbs.so.1", re.sub(r"IBVERBS_1\.1[25] \{.*\n", "", script), []),
        ("verbs-bundled", "libibverbs-1de1263b.so.1.14.48.0", script, []),
    ]
    for folder, soname, exports, options in variants:
        source = pull_in(re.findall(r"\b((?:ibv|mock)_\w+);", exports.replace("ibv_reg_mr;", "")))
        link(
            out / folder / soname, soname, exports, source, VERBS / "versions.c", archives / "libmock_verbs.a", *options
        )


def imports_of(wheels: list[Path]) -> dict[str, str]:
    """Each symbol that the wheels import, with its version."""
    libraries = [path for wheel in wheels for path in sorted(wheel.rglob("*.so*")) if path.is_file()]
    names = (name.partition("@") for name in symbols("--dynamic", "--undefined-only", *libraries))
    return {name: version for name, _, version in names}


def join_bundled_libibverbs(wheels: tuple[Path, ...], out: Path) -> None:
    """A wheel's own libibverbs has no rxe provider. Debian's works if it is made to load that copy."""
    for bundled in (path for wheel in wheels for path in wheel.rglob("libibverbs-*.so*")):
        provider = next(Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so"))
        symlink(out / "libibverbs.so.1", os.path.relpath(bundled, out))
        symlink(out / provider.name, provider)


def main(archives: Path, out: Path, *wheels: Path) -> None:
    if wheels:
        imports = imports_of(list(wheels))
        for mock in ROCM + CUDA + STAND_INS:
            link_gpu_mock(mock, archives, out, imports)
        join_bundled_libibverbs(wheels, out)
        # MORI imports PyTorch only to name this class.
        (out / "torch.py").write_text("class Tensor: ...\n")
        return
    link_verbs(archives, out)
    for name, sources in PRELOADS.items():
        link(out / name, name, "{ global: *; };", "", *(MOCKS / source for source in sources))
    for mock in CUDA:
        link_gpu_mock(mock, archives, out / "cuda", {})
    link_gpu_mock(CUDA_11_6, archives, out / "cuda-11.6", {})
    for profile in ROCM_PROFILES:
        for mock in ROCM:
            link_gpu_mock(mock, archives, out / f"rocm-{profile}", {}, profile)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
