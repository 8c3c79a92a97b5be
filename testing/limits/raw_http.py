"""HTTP over plain sockets, for requests that are incomplete or whose responses must stay unread."""

import json
import select
import socket

from .assertions import WAIT_TIMEOUT_SECONDS
from .cluster import LOOPBACK_HOST, Cluster


def open_socket(cluster: Cluster, port: int, data: bytes = b"") -> socket.socket:
    cluster.ensure_server()
    client = cluster.resources.enter_context(socket.create_connection((LOOPBACK_HOST, port), WAIT_TIMEOUT_SECONDS))
    client.sendall(data)
    return client


def format_request_head(method: str, path: str, token: str, *headers: str, version: str = "1.1") -> bytes:
    lines = [f"{method} /api/v1{path} HTTP/{version}", "Host: localhost", f"Authorization: Bearer {token}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def send_request(cluster: Cluster, path: str, token: str, body: object = None, version: str = "1.1") -> socket.socket:
    """Sends a GET, or a POST if there is a `body`."""
    method, body_bytes = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
    head = format_request_head(method, path, token, f"Content-Length: {len(body_bytes)}", version=version)
    return open_socket(cluster, cluster.http_port, head + body_bytes)


def peek_status(client: socket.socket) -> int:
    """Waits for the status of a response, and leaves the response unread."""
    return int(client.recv(64, socket.MSG_PEEK).split()[1])


def is_readable(client: socket.socket, timeout_seconds: float = 0) -> bool:
    """Returns whether the server sends data or closes the connection within `timeout_seconds`."""
    poller = select.poll()
    poller.register(client, select.POLLIN)
    return bool(poller.poll(1000 * timeout_seconds))
