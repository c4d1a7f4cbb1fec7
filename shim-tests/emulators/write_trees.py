"""Write the folders that the emulators show in place of /dev and /sys.

Usage: write_trees.py OUT
"""

import os
import stat
import sys
from pathlib import Path

GPUS = 2
FIRST_GPU_ID = 1001
FIRST_RENDER_MINOR = 128
KFD_MAJOR, DRM_MAJOR, UVERBS_MAJOR = 235, 226, 231
FIRST_UVERBS_MINOR = 192
# In the order of uverbs/nics.c, each with its kernel module.
NICS = {"mlx5_0": "mlx5_core", "efa_0": "efa", "bnxt_re0": "bnxt_en", "ionic_0": "ionic"}

HOST_HEAP, LARGE_BAR_HEAP, SMALL_BAR_HEAP = 0, 1, 2
PCIE, XGMI = 2, 11
SHARED_VIRTUAL_MEMORY = 0x8000000
MI300X = {
    "vendor_id": 0x1002,
    "device_id": 0x74A1,
    "gfx_target_version": 90402,
    "num_xcc": 8,
    "simd_count": 1216,
    "simd_per_cu": 4,
    "array_count": 32,
    "simd_arrays_per_engine": 1,
    "cu_per_simd_array": 10,
    "max_waves_per_simd": 8,
    "wave_front_size": 64,
    "lds_size_in_kb": 64,
    "num_gws": 64,
    "max_slots_scratch_cu": 32,
    "num_cp_queues": 24,
    "num_sdma_engines": 2,
    "num_sdma_xgmi_engines": 14,
    "num_sdma_queues_per_engine": 8,
    "max_engine_clk_fcompute": 2100,
    "fw_version": 177,
    "sdma_fw_version": 24,
}


def write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")


def write_properties(path: Path, **properties: int) -> None:
    write(path, "\n".join(f"{name} {value}" for name, value in properties.items()))


def write_device_node(path: Path, major: int, minor: int) -> None:
    """See files.c."""
    write(path, "")
    os.truncate(path, os.makedev(major, minor))
    path.chmod(stat.S_ISVTX | 0o666)


def write_kfd_node(nodes: Path, number: int, heap: int, links: dict[int, int], **properties: int) -> None:
    """Node 0 is the CPU. `links` gives the kind of link to each other node."""
    node = nodes / str(number)
    write(node / "gpu_id", FIRST_GPU_ID + number - 1 if number else 0)
    write_properties(node / "properties", mem_banks_count=1, io_links_count=len(links), **properties)
    size = (192 if number else 16) << 30
    write_properties(node / "mem_banks/0/properties", heap_type=heap, size_in_bytes=size, width=64, mem_clk_max=1300)
    for index, (peer, kind) in enumerate(links.items()):
        ends = {"node_from": number, "node_to": peer}
        speed = {"weight": 20 if kind == PCIE else 15, "min_bandwidth": 64000, "max_bandwidth": 64000}
        write_properties(node / f"io_links/{index}/properties", type=kind, flags=1, **ends, **speed)


def write_amdgpu(root: Path, has_svm: bool) -> None:
    """MI300Xs with a small BAR. A large one would let the CPU, and so plain registration, reach VRAM."""
    topology = root / "sys/devices/virtual/kfd/kfd/topology"
    write_device_node(root / "dev/kfd", KFD_MAJOR, 0)
    write(topology / "generation_id", 1)
    write_properties(topology / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    # HIP takes a link from the CPU to a GPU for a large BAR, and then writes to VRAM with the CPU.
    write_kfd_node(topology / "nodes", 0, HOST_HEAP, {}, cpu_cores_count=1, max_engine_clk_ccompute=2000)

    for gpu in range(GPUS):
        number, minor = gpu + 1, FIRST_RENDER_MINOR + gpu
        first_simd = 0x80000000 + number * 4096
        identity = {
            # The mocks' PCI slots, where the guest has devices.
            "location_id": (0x10 + gpu) << 3,
            "drm_render_minor": minor,
            "unique_id": FIRST_GPU_ID + gpu,
            "hive_id": 1,
            "simd_id_base": first_simd,
            "capability": 0x2280 | (SHARED_VIRTUAL_MEMORY if has_svm else 0),
        }
        links = {peer: XGMI if peer else PCIE for peer in range(GPUS + 1) if peer != number}
        write_kfd_node(topology / "nodes", number, SMALL_BAR_HEAP, links, caches_count=1, **identity, **MI300X)
        cache = topology / f"nodes/{number}/caches/0/properties"
        write_properties(cache, processor_id_low=first_simd, level=2, size=4096, cache_line_size=128, type=9)

        write_device_node(root / f"dev/dri/renderD{minor}", DRM_MAJOR, minor)
        # libdrm tells GPUs apart by the card that lies beside the render node.
        for name in (f"card{gpu}", f"renderD{minor}"):
            (root / f"sys/dev/char/{DRM_MAJOR}:{minor}/device/drm/{name}").mkdir(parents=True)


def write_uverbs(root: Path) -> None:
    for index, (name, module) in enumerate(NICS.items()):
        minor = FIRST_UVERBS_MINOR + index
        write_device_node(root / f"dev/infiniband/uverbs{index}", UVERBS_MAJOR, minor)
        write(root / f"sys/dev/char/{UVERBS_MAJOR}:{minor}/ibdev", name)
        device = root / f"sys/class/infiniband/{name}/device"
        write(device / "numa_node", 0)
        (device / "driver").symlink_to(f"../../../bus/pci/drivers/{module}")


def main(out: Path) -> None:
    write_amdgpu(out / "amdgpu", has_svm=True)
    write_amdgpu(out / "amdgpu-without-svm", has_svm=False)
    write_uverbs(out / "uverbs")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
