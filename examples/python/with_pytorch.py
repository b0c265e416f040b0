"""PyTorch computes in shared memory.  tensorheap run -- python with_pytorch.py"""

import torch
from torch.utils.dlpack import from_dlpack

import tensorheap as th


def main() -> None:
    with th.connect() as client:
        weights = client.from_dlpack(2 * torch.eye(3), name="weights")  # The only copy.
        result = client.allocate(th.Tensor((3, 3), torch.float32), name="result")
        w = from_dlpack(weights)
        torch.matmul(w, w, out=from_dlpack(result))

        with client.open(result.share()).read() as array:  # In any process.
            print(array.diagonal().tolist())


if __name__ == "__main__":
    main()
