"""A TCP link on loopback that a test can cut. Like a pulled cable, a cut tells neither end."""

import contextlib
import select
import socket
import threading


class Proxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cut = False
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
            spoilt = False  # once bytes have been dropped, the connection can carry no more
            while not self._closed and (self.cut or not spoilt):
                for source in select.select([near, far], [], [], 0.2)[0]:
                    if not (data := source.recv(65536)):
                        return
                    if not (spoilt := spoilt or self.cut):
                        (far if source is near else near).sendall(data)
