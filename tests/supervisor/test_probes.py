import http.server
import threading

import pytest

from orchestrator.supervisor import probes


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())


@pytest.mark.parametrize(
    ("path", "sent"), [("/health?deep=1&a=%2F", "/health?deep=1&a=%2F"), ("/é b", "/%C3%A9%20b")]
)
def test_a_health_path_reaches_the_server_whole(path, sent):
    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert probes.get(f"http://127.0.0.1:{server.server_port}{path}")[:2] == (200, sent)
