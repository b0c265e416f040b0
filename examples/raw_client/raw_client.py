"""Allocates a buffer and maps it, with nothing but grpcio and socket.recv_fds.

    tensorheap run -- python examples/raw_client/raw_client.py

A real program would generate its messages from proto/. These few are written out by hand, so that
all that crosses the two sockets is in view. docs/protocol.md explains it.
"""

import mmap
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

import grpc


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | bytes) -> bytes:
    """One protobuf field: an integer, or the bytes of a string or of a message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def read_varint(first: int, rest: Iterator[int]) -> int:
    return first if first < 128 else first & 127 | read_varint(next(rest), rest) << 7


def fields(message: bytes) -> dict[int, Any]:
    """The reverse of field(), for each field of a message."""
    found: dict[int, Any] = {}
    data = iter(message)
    for first in data:
        key, value = read_varint(first, data), read_varint(next(data), data)
        found[key >> 3] = bytes(next(data) for _ in range(value)) if key & 7 == 2 else value
    return found


def main() -> None:
    folder = os.environ.get("TENSORHEAP_DIR", "/run/tensorheap")

    # Connecting makes us a client, until this socket closes.
    fd_socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    fd_socket.connect(f"{folder}/fd.sock")
    packet, page, _, _ = socket.recv_fds(fd_socket, 4096, 1)
    delivery = fields(packet)
    if 2 in delivery:  # Delivery.refusal
        sys.exit(fields(delivery[2])[2].decode())
    os.close(page[0])
    cookie = fields(delivery[1])[1]  # Delivery.welcome.cookie

    request = (
        field(1, field(1, cookie) + field(2, 1))  # caller {cookie, request_id}
        + field(2, field(1, field(1, 4096)))  # layout {blob {size}}
        + field(3, b"raw example")  # name
    )
    with grpc.insecure_channel(f"unix:{folder}/api.sock") as channel:
        reply = channel.unary_unary("/tensorheap.v1.Allocator/Allocate")(request, timeout=30)
    buffer = fields(fields(reply)[1])  # BufferReply.buffer
    buffer_id, size, capacity = buffer[1].decode(), buffer[4], buffer[5]

    # The daemon sent the descriptor before it replied.
    _, (fd,), _, _ = socket.recv_fds(fd_socket, 4096, 1)
    os.posix_fallocate(fd, 0, capacity)
    with mmap.mmap(fd, size) as memory:
        memory[:5] = b"hello"
        print(f"buffer {buffer_id} has {size} bytes, and begins {memory[:5]!r}", flush=True)
        if "--wait" in sys.argv:
            input()


if __name__ == "__main__":
    main()
