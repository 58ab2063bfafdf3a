import pytest

from tinygrad_lite.compiler import program


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    """Runs a test twice: with llvmlite, and as if it were not installed."""
    if request.param == "numpy":
        monkeypatch.setattr(program, "llvm", lambda: None)
    return request.param
