import pytest

from tinygrad_lite.compiler.lowering.statements import Varying
from tinygrad_lite.compiler.running import checks, native, program


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    """Runs a test twice: with llvmlite, and as if it were not installed."""
    if request.param == "numpy":
        for module in (checks, program):
            monkeypatch.setattr(module, "llvm", lambda: None)
    return request.param


def check_bounds(kernel, run):
    def actual(numbers):
        return [run.template.numbers[n.position] if type(n) is Varying else n for n in numbers]

    for view in kernel.views():
        buffer, offset = view.buffer, view.offset
        if run and buffer in run.template.parameters:
            k = run.template.parameters.index(buffer)
            buffer, offset = run.buffers[k], offset + run.offsets[k]
        axes = zip(actual(kernel.shape), actual(view.full(len(kernel.shape))), strict=True)
        reach = [(n - 1) * stride for n, stride in axes]
        first = offset + sum(r for r in reach if r < 0)
        end = offset + sum(r for r in reach if r > 0) + view.dtype.itemsize
        assert -buffer.margin <= first and end <= buffer.nbytes + buffer.margin
        if buffer.margin:
            assert buffer.offset + first >= 0 and buffer.offset + end <= buffer.array.nbytes
        if view in kernel.written:
            assert first >= 0 and end <= buffer.nbytes


@pytest.fixture(autouse=True)
def loops_stay_inside_their_buffers(monkeypatch):
    """A stray load or store may well go unnoticed, so check each kernel that any test compiles."""
    add_kernel = native.Job._add_kernel

    def checked(job, kernel, run):
        check_bounds(kernel, run)
        add_kernel(job, kernel, run)

    monkeypatch.setattr(native.Job, "_add_kernel", checked)
