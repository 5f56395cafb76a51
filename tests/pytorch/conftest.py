import pytest

torch = pytest.importorskip("torch", reason="export needs the torch extra")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"
