"""Registers views of real PyTorch tensors with the mock verbs library, and checks what it is told."""

import ctypes
import random
from ctypes import POINTER, c_size_t, c_uint32, c_uint64, c_void_p

import torch

PAGE, MIB, GIB = 4096, 1 << 20, 1 << 30
RANGES = 2000


class Facts(ctypes.Structure):
    _fields_ = (
        ("iova", c_uint64),
        ("length", c_uint64),
        ("access", c_uint32),
        ("is_real_dmabuf", c_uint32),
        ("dmabuf_length", c_uint64),
        ("offset", c_uint64),
        ("dmah", c_size_t),
    )


class Nic:
    def __init__(self) -> None:
        self.verbs = ctypes.CDLL("libibverbs.so.1", ctypes.RTLD_GLOBAL)
        # As a program that links them finds them. The mock registers with no ioctl for the hook to see.
        self.reg_mr, self.dereg_mr = ctypes.CDLL(None).ibv_reg_mr, ctypes.CDLL(None).ibv_dereg_mr
        self.reg_mr.restype = self.verbs.ibv_open_device.restype = self.verbs.ibv_alloc_pd.restype = c_void_p
        self.verbs.ibv_get_device_list.restype = POINTER(c_void_p)
        self.verbs.mock_region.restype = Facts
        device = c_void_p(self.verbs.ibv_get_device_list(None)[0])
        self.pd = c_void_p(self.verbs.ibv_alloc_pd(c_void_p(self.verbs.ibv_open_device(device))))

    def register(self, address: int, length: int) -> c_void_p:
        region = c_void_p(self.reg_mr(self.pd, c_void_p(address), c_size_t(length), 7))
        assert region, f"registration failed for {length} bytes at {address:#x}"
        return region

    def key_of(self, region: c_void_p) -> int:
        lkey_at = 36
        return c_uint32.from_address((region.value or 0) + lkey_at).value

    def has_key(self, key: int) -> bool:
        self.verbs.mock_has_key.restype = ctypes.c_bool
        return bool(self.verbs.mock_has_key(self.pd, key))

    def check(self, tensor: torch.Tensor, start: int, end: int) -> None:
        view = tensor[start:end]
        address, length = view.data_ptr(), view.nbytes
        region = self.register(address, length)
        facts = self.verbs.mock_region(region)
        assert (facts.is_real_dmabuf, facts.iova, facts.length) == (1, address, length)
        # The dma-buf ends with the last page of the view or the tensor, which fixes the offset.
        ends = [-(-(tensor.data_ptr() + size) // PAGE) * PAGE for size in (end, len(tensor))]
        assert address - facts.offset + facts.dmabuf_length in ends
        self.dereg_mr(region)


def free_vram() -> int:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0])


def register_random_views(nic: Nic) -> None:
    choices, tensors = random.Random(1), {}
    for _ in range(RANGES):
        # Replacing tensors at random leaves the allocator with holes, splits and reused addresses.
        size = choices.randint(1, choices.choice([2000, MIB, 30 * MIB, 300 * MIB]))
        tensors[choices.randrange(40)] = torch.empty(size, dtype=torch.uint8, device="cuda")
        tensor = choices.choice(list(tensors.values()))
        start = choices.randrange(len(tensor))
        nic.check(tensor, start, choices.randint(start + 1, len(tensor)))


def main() -> None:
    # The stream-ordered allocator keeps 70 MiB from its first use on, with or without the shim.
    torch.empty(1, device="cuda")
    nic, before = Nic(), free_vram()
    register_random_views(nic)
    free_vram()
    nic.check(torch.empty(40 * GIB + 512, dtype=torch.uint8, device="cuda"), 512, 40 * GIB + 512)
    assert free_vram() >= before, "the VRAM did not come back"


if __name__ == "__main__":
    main()
