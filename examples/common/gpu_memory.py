"""GPU memory through ctypes, so that the examples need no PyTorch."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
# HIP copies the CUDA runtime's interface, so one class serves both.
RUNTIMES = {"rocm": ("libamdhip64.so", "hip"), "cuda": ("libcudart.so.12", "cuda")}


class Pool:
    """One allocation, such as a KV cache is cut from."""

    def __init__(self, vendor: str, gpu: int, contents: bytes) -> None:
        library, self.prefix = RUNTIMES[vendor]
        self.runtime = ctypes.CDLL(library)
        self.gpu, self.size = gpu, len(contents)
        pointer = c_void_p()
        self.call("SetDevice", gpu)
        self.call("Malloc", byref(pointer), c_size_t(self.size))
        self.address = pointer.value or 0
        self.call("Memcpy", pointer, contents, c_size_t(self.size), HOST_TO_DEVICE)
        self.call("DeviceSynchronize")

    def call(self, name: str, *arguments: object) -> None:
        function: Callable[..., int] = getattr(self.runtime, self.prefix + name)
        if status := function(*arguments):
            raise RuntimeError(f"{self.prefix}{name} returned {status}")

    def read(self) -> bytes:
        copy = ctypes.create_string_buffer(self.size)
        self.call("Memcpy", copy, c_void_p(self.address), c_size_t(self.size), DEVICE_TO_HOST)
        return copy.raw

    def free(self) -> None:
        self.call("Free", c_void_p(self.address))
