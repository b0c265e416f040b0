"""The protocol without the client library, so that a test can get any part of it wrong.

It speaks HTTP/2 through h2 rather than grpcio, whose threads would not survive the tests' forks.
"""

import functools
import os
import select
import socket
import struct
import subprocess
import tempfile
import urllib.parse

import h2.config
import h2.connection
import h2.events
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support.daemon import ROOT

from tensorheap._errors import Error

#: The error classes are in the order of their codes, from 1.
ERRORS = [Error, *Error.__subclasses__()]


@functools.cache
def _pool():
    with tempfile.NamedTemporaryFile() as out:
        protos = sorted((ROOT / "proto").glob("tensorheap/v1/*.proto"))
        options = [f"-I{ROOT / 'proto'}", "--include_imports", f"--descriptor_set_out={out.name}"]
        subprocess.run(["protoc", *options, *protos], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return pool


def message(name):
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorheap.v1.{name}"))


def _method(name):
    services = (
        _pool().FindServiceByName(f"tensorheap.v1.{each}") for each in ("Allocator", "Inspector")
    )
    return next(each.methods_by_name[name] for each in services if name in each.methods_by_name)


def blob(size):
    return {"blob": {"size": size}}


def dial(folder, name, kind):
    connection = socket.socket(socket.AF_UNIX, kind)
    connection.settimeout(60)
    connection.connect(f"{folder}/{name}")
    return connection


class GrpcFailure(Exception):
    """gRPC itself refused a call, so the error has no code of ours."""

    def __init__(self, status, text):
        super().__init__(f"gRPC status {status}: {text}")
        self.status = status


class Channel:
    """gRPC on api.sock. Calls can overlap: start() several, then finish() each."""

    def __init__(self, folder):
        self.socket = dial(folder, "api.sock", socket.SOCK_STREAM)
        self.http = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.http.initiate_connection()
        self._calls = {}

    def start(self, name, request=b"", /, *, end=True, **fields):
        method = _method(name)
        if fields:
            request = message(method.input_type.name)(**fields).SerializeToString()
        stream = self.http.get_next_available_stream_id()
        path = f"/{method.containing_service.full_name}/{name}"
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        self.http.send_headers(stream, list(headers.items()))
        call = self._calls[stream] = {"method": method, "body": b"", "ended": False}
        rest = memoryview(struct.pack(">BI", 0, len(request)) + request)
        while rest and not call["ended"]:
            room = min(self.http.local_flow_control_window(stream), 16384)
            if room <= 0:
                self.pump()
                continue
            self.http.send_data(stream, bytes(rest[:room]), end_stream=end and len(rest) <= room)
            rest = rest[room:]
        self.socket.sendall(self.http.data_to_send())
        return stream

    def pump(self):
        self.socket.sendall(self.http.data_to_send())
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionResetError("the daemon closed api.sock")
        for event in self.http.receive_data(data):
            call = self._calls.get(getattr(event, "stream_id", None), {})
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                call.update(event.headers)
            elif isinstance(event, h2.events.DataReceived):
                call["body"] += event.data
                self.http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                call["ended"] = True

    def finish(self, stream):
        while not self._calls[stream]["ended"]:
            self.pump()
        call = self._calls.pop(stream)
        text = urllib.parse.unquote(call.get("grpc-message", ""))
        if "tensorheap-code" in call:
            raise ERRORS[int(call["tensorheap-code"])](text)
        if call.get("grpc-status") != "0":
            raise GrpcFailure(int(call.get("grpc-status", -1)), text)
        return message(call["method"].output_type.name).FromString(call["body"][5:])

    def call(self, name, request=b"", /, **fields):
        return self.finish(self.start(name, request, **fields))

    def watch(self):
        call = self._calls[self.start("Watch")]
        while True:
            while len(body := call["body"]) < 5 + int.from_bytes(body[1:5]):
                self.pump()
            end = 5 + int.from_bytes(body[1:5])
            call["body"] = body[end:]
            yield message("Event").FromString(body[5:end])

    def close(self):
        self.socket.close()


class RawClient:
    def __init__(self, folder):
        self.folder = folder
        self.socket = dial(folder, "fd.sock", socket.SOCK_SEQPACKET)
        self.fds = []
        self.request_id = 0
        first, fds = self.receive()
        if first.HasField("refusal"):
            self.socket.close()
            raise ERRORS[first.refusal.code](first.refusal.message)
        self.cookie, (self.page,) = first.welcome.cookie, fds
        self.channel = Channel(folder)

    def redial(self):
        self.channel.close()
        self.channel = Channel(self.folder)

    def call(self, method, /, *, again=False, **fields):
        """`again` repeats the last request id."""
        self.request_id += not again
        caller = {"cookie": self.cookie, "request_id": self.request_id}
        return self.channel.call(method, caller=caller, **fields)

    def receive(self):
        """The next Delivery and its fds, which stay open until close()."""
        packet, fds, _, _ = socket.recv_fds(self.socket, 1 << 18, 253)
        if not packet:
            raise ConnectionResetError("the daemon closed fd.sock")
        self.fds += fds
        return message("Delivery").FromString(packet), fds

    def has_mail(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def allocate(self, size, **fields):
        """The Buffer message, and its fd."""
        reply = self.call("Allocate", layout=blob(size), **fields)
        delivery, (fd,) = self.receive()
        assert delivery.reply.request_id == self.request_id
        return reply.buffer, fd

    def note(self, fds=(), **fields):
        socket.send_fds(self.socket, [message("Note")(**fields).SerializeToString()], fds)

    def close(self):
        self.channel.close()
        self.socket.close()
        while self.fds:
            os.close(self.fds.pop())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
