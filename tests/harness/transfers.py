"""A TCP transfer between the two namespaces of the fixture `hosts`."""

import random
import socket
import threading

DATA = random.Random(0).randbytes(2 << 20)
SERVERS = {socket.AF_INET: "10.0.9.2", socket.AF_INET6: "2001:db8:9::2"}


def transfer(client, server, family, port, connected=lambda: None):
    with server.socket(family) as listener, client.socket(family) as sender:
        listener.bind((SERVERS[family], port))
        listener.listen()
        sender.settimeout(120)
        sender.connect((SERVERS[family], port))
        connected()
        sending = threading.Thread(target=sender.sendall, args=[DATA])
        sending.start()
        with listener.accept()[0] as receiver, receiver.makefile("rb") as stream:
            receiver.settimeout(120)
            received = stream.read(len(DATA))
        sending.join()
    return received
