import pytest

from cosim.models.catalog import load_model


@pytest.fixture(scope="session")
def uva():
    return load_model("uva-padova")


@pytest.fixture
def own_model(tmp_path):
    def load(text):
        path = tmp_path / "mine.mo"
        path.write_text(text)
        return load_model(path)

    return load
