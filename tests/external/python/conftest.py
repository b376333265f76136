import model
import pytest


@pytest.fixture(scope="session")
def mock():
    server = model.start()
    yield server
    server.shutdown()


@pytest.fixture(scope="session")
def variables(mock):
    url = f"http://127.0.0.1:{mock.server_port}/v1"
    return {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock", "OPENAI_MODEL": "mock"}
