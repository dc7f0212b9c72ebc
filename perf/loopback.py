"""SeaweedFS over TLS, behind a relay that makes each round trip take a set time."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from tests.remote import servers

DELAY_SECONDS = 0.02


class Relay:
    """It passes bytes on as they are, so a handshake of TLS costs its round trips too."""

    def __init__(self, port: int) -> None:
        self.seconds, self._port = DELAY_SECONDS, port
        self._sent: list[int] = []
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def take_count(self) -> int:
        """The bytes that clients have been sent since the last call, with headers and TLS."""
        sent, self._sent = self._sent, []
        return sum(sent)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for one in (client, server):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asking = threading.Thread(target=self._ask, args=[client, server], daemon=True)
            asking.start()
            room = memoryview(bytearray(2**18))
            with contextlib.suppress(OSError):
                while nbytes := server.recv_into(room):
                    self._sent.append(nbytes)
                    client.sendall(room[:nbytes])
                client.shutdown(socket.SHUT_RDWR)
            asking.join()

    def _ask(self, client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while client.recv(1, socket.MSG_PEEK):
                time.sleep(self.seconds)
                server.sendall(client.recv(2**16))
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def store(folder: Path) -> Iterator[tuple[Any, Relay]]:
    """Within the block, the environment leads every client to it, and to nothing else."""
    import trustme

    authority, trusted = trustme.CA(), str(folder / "authority.pem")
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        str(folder / "server.pem")
    )
    with mock.patch.dict(os.environ), servers.seaweedfs(folder, folder / "server.pem") as bucket:
        relay = Relay(bucket.tls_port)
        settings = {
            **servers.environment(relay.url, folder),
            **dict.fromkeys(["SSL_CERT_FILE", "AWS_CA_BUNDLE", "CURL_CA_BUNDLE"], trusted),
            "SSL_CERT_DIR": None,
            "S3_ENDPOINT_URL": relay.url,
            "LITDATA_DISABLE_VERSION_CHECK": "1",
        }
        for name, value in settings.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        with relay.listener:
            yield bucket, relay
            relay.listener.shutdown(socket.SHUT_RDWR)
