"""Light traffic that runs while a test changes something. It stops by itself in the end."""

import contextlib
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.device import SO_RCVBUFFORCE
from harness.shunt import FAST, wait_until

PORT = 5000
PAUSE = 0.002
NOISE = random.Random(0).randbytes(1 << 16)


def numbered(number, size):
    return number.to_bytes(4, "big") + NOISE[number % 251 :][: size - 4]


class Paced:
    """Calls `send` with 0, 1, 2 and so on, for as long as the `with` block lasts."""

    LIMIT = 60_000

    def __init__(self, send, pause=PAUSE):
        self.send, self.pause = send, pause
        self.sent = 0
        self.stopped = threading.Event()
        self.threads = ThreadPoolExecutor(1)

    def __enter__(self):
        self.sending = self.threads.submit(self.run)
        return self

    def __exit__(self, failure, *_):
        self.stopped.set()
        self.threads.shutdown()
        if not failure:
            self.sending.result()

    def run(self):
        while not self.stopped.wait(self.pause):
            assert self.sent < self.LIMIT, "the traffic ran out before the test was done"
            self.send(self.sent)
            self.sent += 1

    def more(self, count):
        """Waits for `count` messages that all start after this call, and returns their numbers."""
        numbers = range(first := self.sent + 1, first + count)
        wait_until(lambda: self.sent >= numbers.stop or self.sending.done(), "more is sent")
        if self.sending.done():
            self.sending.result()
        return numbers


@contextlib.contextmanager
def datagrams(sender, address, port=PORT, size=200, pause=PAUSE):
    with sender.socket(socket.AF_INET, socket.SOCK_DGRAM) as source:
        source.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        with Paced(lambda n: source.sendto(numbered(n, size), (address, port)), pause) as stream:
            yield stream


class Sink:
    """Receives what `datagrams` sends, with room for all of it."""

    def __init__(self, namespace, port=PORT, size=200):
        self.socket = namespace.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self.socket.bind(("", port))
        self.socket.setblocking(False)
        self.size = size
        self.received, self.sender = [], None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def numbers(self):
        """All so far, in the order of arrival."""
        with contextlib.suppress(BlockingIOError):
            while len(self.received) <= 2 * Paced.LIMIT:
                datagram, self.sender = self.socket.recvfrom(1 << 16)
                number = int.from_bytes(datagram[:4], "big")
                assert datagram == numbered(number, self.size), f"{number} arrived damaged"
                self.received.append(number)
        return self.received

    def wait_for_any_after(self, number):
        wait_until(lambda: max(self.numbers(), default=-1) > number, "datagrams arrive")

    def answer(self):
        """Conntrack takes a flow for new, and has to see all of it, until there is a reply."""
        self.wait_for_any_after(-1)
        self.socket.sendto(b"", self.sender)

    def expect(self, stream, numbers):
        """Each of `numbers` arrives, once."""
        stream.more(20)
        self.wait_for_any_after(numbers.stop)
        assert sorted(n for n in self.numbers() if n in numbers) == list(numbers)


@contextlib.contextmanager
def transfer(client, server, address):
    """TCP to `address`, which leads to PORT on `server`. Every block is checked, and sent back."""
    size = 32 << 10
    with server.socket() as listener, client.socket() as near:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", PORT))
        listener.listen()
        listener.settimeout(30)
        near.settimeout(30)
        near.connect(address)
        far, (seen, _) = listener.accept()
        far.settimeout(30)

        def exchange(number):
            block = numbered(number, size)
            for sender, reader in ((near, far_reader), (far, near_reader)):
                sender.sendall(block)
                whole = reader.read(size) == block
                assert whole, f"block {number} arrived damaged"

        with far, far.makefile("rb") as far_reader, near.makefile("rb") as near_reader:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # One thread serves both ends, so a block has to fit.
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * size)
            with Paced(exchange) as stream:
                stream.seen_as = seen
                yield stream


@contextlib.contextmanager
def mostly_fast(*shunts, share=0.9):
    """At least `share` of what each of `shunts` counts in the `with` block is fast."""
    before = [shunt.paths() for shunt in shunts]
    yield
    for shunt, earlier in zip(shunts, before, strict=True):
        paths = shunt.paths() - earlier
        assert paths[FAST] > share * paths.total(), paths
