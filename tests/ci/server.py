"""A small HTTP server on loopback, for the stand-ins of Jenkins and GitHub."""

import logging
import threading

from werkzeug.serving import make_server


class Server:
    """Serves `self.app`, one request at a time."""

    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self.app)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
