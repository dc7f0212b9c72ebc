"""A proxy in front of a server, which notes each request, and makes faults."""

import contextlib
import http.client
import itertools
import re
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.answer(self)

    do_HEAD = do_PUT = do_GET

    def handle(self):
        with contextlib.suppress(OSError):  # Clients are killed, and drop what they don't need.
            super().handle()

    def log_message(self, *arguments):
        pass

    @property
    def span(self):
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        return match and (int(match[1]), int(match[2]) + 1)

    def reply(self, status, body=b"", headers=(), sent=None):
        """`sent` is how much of the body is sent."""
        self.send_response_only(status)
        headers = {name.title(): value for name, value in dict(headers).items()}
        for name, value in {"Content-Length": len(body), **headers}.items():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:sent])
        self.close_connection = sent is not None

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()
        self.connection.close()


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ended = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.ended.set()
        self.shutdown()
        self.server_close()


class Proxy(Server):
    """`fault(request)` may answer in the server's place, and then returns True."""

    def __init__(self, upstream_port, port=0):
        self.upstream_port, self.fault = upstream_port, None
        self.fetched = []  # the path, start and stop of each range that was sent whole
        self.count = 0
        super().__init__(port)

    def answer(self, request):
        self.count += 1
        if self.fault is None or not self.fault(request):
            status, body, headers = self.forward(request)
            if status == 206:
                self.fetched.append((request.path, request.span[0], request.span[0] + len(body)))
            request.reply(status, body, headers)

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream_port)
        with contextlib.closing(connection):
            connection.request(request.command, request.path, headers=dict(request.headers))
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.getheaders()

    @property
    def fetched_nbytes(self):
        return sum(stop - start for _, start, stop in self.fetched)

    def fetched_twice(self):
        spans = sorted(self.fetched)
        pairs = itertools.pairwise(spans)
        return [(one, next) for one, next in pairs if one[0] == next[0] and one[2] > next[1]]


def s3_error(request, status, code):
    """As S3 does, it repeats the request's keys."""
    said = request.headers.get("Authorization", "") + request.headers.get(
        "X-Amz-Security-Token", ""
    )
    body = f"<Error><Code>{code}</Code><Message>{request.path} {said}</Message></Error>"
    request.reply(status, body.encode())
    return True
