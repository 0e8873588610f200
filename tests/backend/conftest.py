import pytest

from tests.editor import start_browser
from tests.field import save_field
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


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop while it runs
def browser():
    with start_browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def field(tmp_path_factory):
    return save_field(tmp_path_factory.mktemp("field") / "field.jpg")
