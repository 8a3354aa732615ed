"""A program on the TCP library: libshunt.so through ctypes."""

import contextlib
import ctypes
import functools
import os
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

from harness.server import (
    FOUR,
    PATIENCE_SECONDS,
    family,
)
from harness.shunt import RELEASE

READABLE, WRITABLE, FAILED = 1, 2, 4


def sockaddr(address, port):
    start = struct.pack("=H", family(address)) + port.to_bytes(2, "big")
    packed = socket.inet_pton(family(address), address)
    return start + (bytes(4) + packed + bytes(4) if ":" in address else packed + bytes(8))


@functools.cache
def library():
    loaded = ctypes.CDLL(RELEASE / "libshunt.so")
    loaded.shunt_last_error.restype = ctypes.c_char_p
    for name in ("read", "write", "room", "unacknowledged"):
        getattr(loaded, f"shunt_tcp_{name}").restype = ctypes.c_ssize_t
    return loaded


def attempt(name, *arguments):
    return getattr(library(), f"shunt_tcp_{name}")(*arguments)


def call(name, *arguments):
    if (result := attempt(name, *arguments)) < 0:
        raise OSError(-result, library().shunt_last_error().decode())
    return result


def made(kind, name, *arguments):
    call(name, *arguments, byref(result := kind()))
    return result


class Event(ctypes.Structure):
    _fields_ = (("socket", c_uint64), ("token", c_uint64), ("flags", c_uint32))


class Program(contextlib.ExitStack):
    """Uses queue 0 of the site's eth0. The others only wait, each on a thread."""

    def __init__(self, site, options=None):
        super().__init__()
        self.site, self.options, self.is_done = site, options, False

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.site.host.entered())
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            self.device = made(c_void_p, "device_open", b"eth0", self.options)
            stack.callback(call, "device_close", self.device)
            count = call("device_queues", self.device)
            opened = threading.Barrier(count, timeout=PATIENCE_SECONDS)
            threads = stack.enter_context(ThreadPoolExecutor(count))
            for index in range(1, count):
                stack.callback(threads.submit(self.relay, index, opened).result)
            stack.callback(call, "device_wake", self.device)
            stack.callback(setattr, self, "is_done", True)
            self.queue = made(c_void_p, "queue_open", self.device, 0)
            stack.callback(call, "queue_close", self.queue)
            opened.wait()
            self.push(stack.pop_all())
        return self

    def relay(self, index, opened):
        queue = made(c_void_p, "queue_open", self.device, index)
        opened.wait()
        while not self.is_done:
            call("wait", queue, byref(Event()), 1, -1)
        call("queue_close", queue)

    def call(self, name, *arguments):
        return call(name, self.queue, *arguments)

    def idle(self, milliseconds):
        assert self.call("wait", byref(Event()), 1, milliseconds) == 0

    def event(self):
        event = Event()
        assert self.call("wait", byref(event), 1, PATIENCE_SECONDS * 1000) == 1
        return event

    def open(self, name, address, port, *arguments):
        raw = sockaddr(address, port)
        return made(c_uint64, name, self.queue, raw, len(raw), *arguments)

    def address(self, name, handle):
        room, length = ctypes.create_string_buffer(128), c_uint32(128)
        self.call(name, handle, room, byref(length))
        return room.raw[: length.value]

    def port(self, handle):
        return int.from_bytes(self.address("local_address", handle)[2:4], "big")

    def write(self, handle, data):
        return self.call("write", handle, data, c_size_t(len(data)))

    def read_all(self, handle):
        room, received = ctypes.create_string_buffer(1 << 16), bytearray()
        while True:
            try:
                if not (count := self.call("read", handle, room, c_size_t(len(room)))):
                    return received
                received += room[:count]
            except BlockingIOError:
                self.event()

    def accept(self, address=FOUR):
        """A new connection from the site's client: our end, and its own."""
        listener = self.open("listen", address, 0, 8)
        far = self.enter_context(self.site.client.socket(family(address)))
        far.setblocking(False)
        far.connect_ex((address, self.port(listener)))
        event = self.event()
        assert (event.socket, event.flags) == (listener.value, READABLE)
        far.settimeout(PATIENCE_SECONDS)
        return made(c_uint64, "accept", self.queue, listener), far
