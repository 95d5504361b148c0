"""Speaks to systemd as sd_notify(3) describes. Outside a unit of Type=notify it does nothing."""

import os
import socket
import time
from contextlib import suppress

EXTEND_BY_SECONDS = 90
_EXTEND_EVERY_SECONDS = 2.0


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._status = ""
        self._ready = False
        self._extended_at = -_EXTEND_EVERY_SECONDS

    def status(self, text: str, ready: bool) -> None:
        if text != self._status and self._send(f"STATUS={text}"):
            self._status = text
        if ready and not self._ready:
            self._ready = self._send("READY=1")

    def extend(self) -> None:
        if not self._ready and time.monotonic() - self._extended_at >= _EXTEND_EVERY_SECONDS:
            self._extended_at = time.monotonic()
            self._send(f"EXTEND_TIMEOUT_USEC={EXTEND_BY_SECONDS * 10**6}")

    def _send(self, message: str) -> bool:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(0.5)
                return bool(sender.sendto(message.encode(), self._address))
        return False
