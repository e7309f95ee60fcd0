"""The master of Mooncake's store. It answers for its health as the real one does, and holds nothing."""

import threading

from .flag_servers import listener
from .flags import read_flags
from .web import Routes


def main(arguments: list[str]) -> None:
    flags = read_flags("mooncake_master", arguments)
    routes: Routes = {"/health": lambda _: []}
    metadata = listener(flags, "http-metadata-server-host", "http-metadata-server-port")
    metadata.routes = routes
    metadata.server_activate()
    threading.Thread(target=metadata.serve_forever, daemon=True).start()
    listener(flags, "rpc-address", "metrics-port").run(routes, uvicorn=False)
