"""Buffers through a queue, without a copy.  tensorheap run -- python with_multiprocessing.py"""

import multiprocessing

import tensorheap as th


def load(batches: "multiprocessing.Queue[th.Buffer | None]") -> None:
    with th.connect(name="loader") as client:
        for number in range(3):
            with client.allocate(th.Tensor((8, 3, 224, 224), "float32")) as batch:
                with batch.write() as array:
                    array[:] = number
                batches.put(batch)
        batches.put(None)


def main() -> None:
    batches: multiprocessing.Queue[th.Buffer | None] = multiprocessing.Queue()
    loader = multiprocessing.Process(target=load, args=(batches,))
    loader.start()
    loader.join()  # Its batches outlive it.
    while (batch := batches.get()) is not None:
        with batch, batch.read() as array:
            print(array.shape, array.mean())


if __name__ == "__main__":
    main()
