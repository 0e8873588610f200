import pytest

from tests.file_server import FileServer


@pytest.fixture
def file_server(tmp_path_factory):
    """Call it for each server that the test needs."""
    servers = []

    def start():
        servers.append(FileServer(tmp_path_factory.mktemp("served")))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
