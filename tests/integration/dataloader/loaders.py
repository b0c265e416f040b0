"""Samples and collate functions that a worker can import under any start method."""

import collections

import numpy
import torch
from torch.utils.data import IterableDataset, get_worker_info

from tensorheap.torch import collate

Pair = collections.namedtuple("Pair", "left right")
SHAPE = (3, 64, 64)


class Tagged(torch.Tensor):
    pass


def image(index):
    return torch.full(SHAPE, float(index))


def nested(index):
    picture = torch.arange(3 * 64 * 64).reshape(SHAPE) + index
    return {
        "dtypes": [
            picture.to(t) for t in (torch.bfloat16, torch.bool, torch.complex64, torch.uint8)
        ],
        "strided": picture.permute(2, 1, 0),
        "numpy": (picture.numpy().copy(), numpy.arange(3), numpy.float32(index)),
        "pair": Pair(index, index / 2),
        "texts": collections.OrderedDict(path=f"{index}.jpg", raw=b"x"),
        "small": [
            torch.tensor(index),
            torch.empty(0, 2),
            torch.ones(2, dtype=torch.bfloat16),
            True,
        ],
        "range": range(2),
        "subclass": picture.as_subclass(Tagged),
        "mapping": collections.UserDict(x=picture),
    }


def with_more_work(samples):
    """As augmentation of a whole batch does it."""
    batch, other = collate(samples), collate(samples)
    batch += 1
    return batch[1:, 1].transpose(1, 2), batch * 2, batch[0, 0, :2, 0], other.unsqueeze_(0)


class Counting(IterableDataset):
    def __iter__(self):
        return (image(index) for index in range(get_worker_info().id, 14, 2))
