"""Secrets in every place from which stagectl could pick one up. Each begins with MARK."""

import contextlib
import functools
import http.server
import threading

MARK = "hunter2"
# Without the command that a test typed, whose words are its own affair.
LIST_PROCESSES = "ps -eww -o args | grep -v 'orchestrator ru[n] '"


def environment(folder):
    history = f"postgresql://me:{MARK}-history@/none?host={folder}"
    return {"PLAIN": f"{MARK}-plain", "PASSED_TOKEN": f"{MARK}-passed", "STAGECTL_HISTORY": history}


@contextlib.contextmanager
def artifact_url(folder):
    (folder / "served").mkdir()
    (folder / "served" / "build.bin").write_text("built")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:{MARK}'s@127.0.0.1:{server.server_port}/build.bin?access_token={MARK}-query"
        server.shutdown()


def leaks(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if MARK.encode() in path.read_bytes()]
