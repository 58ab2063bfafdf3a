import pytest

from tinygrad_lite.compiler.running import entry, program


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    """Runs a test twice: with llvmlite, and as if it were not installed."""
    if request.param == "numpy":
        for module in (entry, program):
            monkeypatch.setattr(module, "llvm", lambda: None)
    return request.param


@pytest.fixture(autouse=True)
def loops_stay_inside_their_buffers(monkeypatch):
    """A stray load or store may well go unnoticed, so check each kernel that any test compiles."""
    library = program.Library

    def checked(kernels, places):
        for kernel in kernels:
            for view in kernel.views():
                strides = view.full(len(kernel.shape))
                reach = [(n - 1) * stride for n, stride in zip(kernel.shape, strides, strict=True)]
                first = view.offset + sum(r for r in reach if r < 0)
                last = view.offset + sum(r for r in reach if r > 0)
                assert first >= 0 and last + view.dtype.itemsize <= view.buffer.nbytes
        return library(kernels, places)

    monkeypatch.setattr(program, "Library", checked)
