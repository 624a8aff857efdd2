"""A TCP link on loopback that a test can cut or hold up. Like a bad network, it tells neither end."""

import contextlib
import select
import socket
import threading
import time


class Proxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cut = False
        """Nothing passes, either way, and what was sent meanwhile is lost."""
        self.holding = False
        """What clients send reaches the server only afterwards, even if they have hung up by then."""
        self.late = b""
        """What has reached it so."""
        self._closed = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        self._closed = True
        self._thread.join()
        self._listener.close()

    def _accept(self):
        while not self._closed:
            if select.select([self._listener], [], [], 0.2)[0]:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(self._target) as far:
            held = bytearray()
            with contextlib.suppress(OSError):
                self._relay(near, far, held)
            while held and self.holding and not self._closed:
                time.sleep(0.1)
            self._let_through(far, held)
            # A close with replies unread would reset the connection, and the server might lose what it was sent.
            far.shutdown(socket.SHUT_WR)
            while far.recv(65536):
                pass

    def _relay(self, near, far, held):
        spoilt = False  # once bytes have been dropped, the connection can carry no more
        while not self._closed and (self.cut or not spoilt):
            for source in select.select([near, far], [], [], 0.2)[0]:
                if not (data := source.recv(65536)):
                    return
                if spoilt := spoilt or self.cut:
                    continue
                if source is near and (self.holding or held):
                    held += data
                else:
                    (far if source is near else near).sendall(data)
            if held and not self.holding:
                self._let_through(far, held)

    def _let_through(self, far, held):
        far.sendall(held)
        self.late += held
        held.clear()
