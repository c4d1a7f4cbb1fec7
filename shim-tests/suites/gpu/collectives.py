"""Computes with PyTorch and NCCL, and prints the results and what was allocated."""

import hashlib
import tempfile

import torch
import torch.distributed as distributed


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        distributed.init_process_group("nccl", init_method=f"file://{scratch}/store", rank=0, world_size=1)
        torch.manual_seed(1)
        matrix = torch.randn(2048, 2048, device="cuda")
        product, gathered = matrix @ matrix, torch.empty_like(matrix)
        distributed.all_reduce(product)
        distributed.all_gather_into_tensor(gathered, product)
        free, total = torch.cuda.mem_get_info()
        digest = hashlib.sha256(gathered.cpu().numpy().tobytes()).hexdigest()
        print(f"result {digest}, {torch.cuda.memory_reserved()} bytes reserved, {(total - free) >> 20} MiB in use")
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
