"""Lower a long program in linear time, by lowering only one assignment of each form.

That one becomes a template, and the others run its kernels on their own places. Where lengths or
strides change from step to step, as in `x[:i]`, the kernels take those as arguments too.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ...nn.convolution import CONVOLUTIONS
from ...ops.elementwise import add
from ...ops.pieces import broadcast
from ...ops.products import matmul
from ...ops.views import select
from ...ops.writes import add_at, put, put_at
from ..tracing.terms import WRITES, Term
from .assignments import assignments
from .fuse import fuse
from .lower import lower
from .schedule import schedule
from .statements import Buffer, Kernel, Run, Shape, Template, Varying, View, widest
from .versions import COPY, INCREASE, Assignment, Form, version_of

# Up to here, a program is lowered whole, which fuses more.
MAX_WRITES, MAX_SLICES, MAX_TERMS = 24, 128, 5000
LARGE = 4096  # entries
THREADS_FROM = 2**15  # entries, in a template whose lengths vary
OWN_SHARE = 1 / 8  # a layout that this share of a form's assignments have gets its own template
TYPICAL = 128  # loops are laid out as if a length that varies were at least this

Layout = tuple[Shape, Shape]  # a shape and strides


class _Variant(NamedTuple):
    """Assignments that agree in this differ only in their addresses."""

    form: Form
    repeats: tuple[int, ...]  # for each of the form's leaves, the number of its place
    layouts: tuple[Layout, ...]  # of the places, and then of the target


def is_repetitive(terms: list[Term]) -> bool:
    """Whether this looks like an unrolled loop, and not like a deep model."""
    if sum([term.op in WRITES for term in terms]) > MAX_WRITES:
        return True
    products = [t for t in terms if (t.op is matmul or t.op in CONVOLUTIONS) and t.size > LARGE]
    slices = {repr(t.params) for t in terms if t.op is select and t.inputs[0].size > LARGE}
    return len(slices) > MAX_SLICES or (len(terms) > MAX_TERMS and not products)


def lower_by_templates(
    terms: list[Term], inputs: dict[Term, View], outputs: list[tuple[Term, View]]
) -> list[Any]:
    """Steps, fused and scheduled, that fill the outputs' views."""
    steps: list[Any] = []
    templates: dict[Any, Template] = defaultdict(Template)
    for assignment in assignments(terms, inputs, outputs):
        if assignment.form is None:
            steps += _lower_alone(assignment)
            continue
        leaves = assignment.leaves
        places = list(dict.fromkeys(leaves))
        layouts = [(place.shape, place.view.strides) for place in places]
        layouts.append((assignment.shape, assignment.target.strides))
        repeats = tuple(map(places.index, leaves))
        template = templates[assignment.form, repeats, tuple(layouts)]
        views = [*[place.view for place in places], assignment.target]
        buffers = [version_of(view).memory for view in views]
        steps.append(Run(template, buffers, [v.offset for v in views]))
    runs = [step for step in steps if type(step) is Run]
    _fill_in({_Variant(*key): t for key, t in templates.items()}, Counter(r.template for r in runs))
    for template, buffers, offsets in runs:
        for buffer, parameter in zip(buffers, template.parameters, strict=False):
            if parameter.margin > buffer.margin:
                buffer.margin = parameter.margin
        if own := template.parameters[len(buffers) :]:  # its own scratch buffers
            buffers += own
            offsets += [0] * len(own)
    return steps


def _lower_alone(assignment: Assignment) -> list[Any]:
    def real(view: View) -> View:
        return view._replace(buffer=version_of(view).memory)

    assert assignment.alone
    term, results = assignment.alone
    pairs = zip(term.inputs, assignment.leaves, strict=True)
    inputs = {x: real(place.view) for x, place in pairs if x.shape or not x.is_constant}
    outputs = [(t, real(view)) for t, view in results]
    return schedule(fuse(lower(inputs, outputs), [view.buffer for _, view in outputs]))


def _fill_in(templates: dict[_Variant, Template], counts: Counter[Template]) -> None:
    families = defaultdict(list)
    for variant, template in templates.items():
        outline, numbers = _outline(variant)
        is_large = max(math.prod(shape) for shape, _ in variant.layouts) >= THREADS_FROM
        families[outline, is_large].append((variant, template, numbers))
    for (outline, is_large), family in families.items():
        total, rare = sum(counts[template] for _, template, _ in family), []
        for variant, template, numbers in family:
            if counts[template] >= OWN_SHARE * total or variant.form.is_rigid:
                _lower(template, variant, counts[template])
            else:
                template.numbers = numbers
                rare.append(template)
        if rare:
            general = _general(outline, [template.numbers for template in rare])
            _lower(rare[0], general, total if is_large else 0)
        for template in rare[1:]:
            template.kernels, template.parameters = rare[0].kernels, rare[0].parameters


def _outline(variant: _Variant) -> tuple[_Variant, list[int]]:
    """The variant with the numbers taken out that may vary, and those numbers.

    Each is replaced by a 1-tuple of its position. Equal lengths get the same one, so that shapes
    that fit together still do.
    """
    lengths = list(dict.fromkeys(n for shape, _ in variant.layouts for n in shape if n > 1))
    numbers, layouts = [*lengths], []
    for (shape, strides), dtype in zip(variant.layouts, _dtypes(variant), strict=True):
        gaps: list[Any] = list(strides)
        for k, stride in enumerate(strides):
            if abs(stride) > dtype.itemsize:
                gaps[k] = (len(numbers),)
                numbers.append(stride)
        layouts.append((tuple((lengths.index(n),) if n > 1 else n for n in shape), tuple(gaps)))
    return variant._replace(layouts=tuple(layouts)), numbers  # type: ignore[arg-type]


def _general(outline: _Variant, cases: list[Sequence[int]]) -> _Variant:
    """One variant that covers these cases of an outline's numbers."""
    numbers = [
        seen[0] if len(set(seen)) == 1 else Varying(max(*map(abs, seen), TYPICAL), k)
        for k, seen in enumerate(zip(*cases, strict=True))
    ]

    def filled(entries: Any) -> Shape:
        return tuple(numbers[n[0]] if type(n) is tuple else n for n in entries)

    return outline._replace(layouts=tuple((filled(a), filled(b)) for a, b in outline.layouts))


def _reads(form: Form) -> list[Form]:
    """The forms at the leaves, in order."""
    return [leaf for x in form.inputs for leaf in _reads(x)] if not form.kind else [form]


def _dtypes(variant: _Variant) -> list[np.dtype[Any]]:
    found = {k: form.dtype for k, form in zip(variant.repeats, _reads(variant.form), strict=True)}
    return [*found.values(), variant.form.dtype]


def _lower(template: Template, variant: _Variant, count: int) -> None:
    """Write the variant as terms over buffers of its own, and send those through the passes."""
    form, shape, inputs = variant.form, variant.layouts[-1][0], {}
    views = [
        View(Buffer(math.prod(shape) * dtype.itemsize, is_padded=True), dtype, 0, strides)
        for (shape, strides), dtype in zip(variant.layouts, _dtypes(variant), strict=True)
    ]

    def term_of(form: Form, places: Iterator[int]) -> Term:
        if form.kind:
            k = next(places)
            term = Term(None, (), {}, variant.layouts[k][0], form.dtype)
            term.value, inputs[term] = form.kind(1), views[k]  # its type decides promotion
            return term
        operands = tuple(term_of(x, places) for x in form.inputs)
        shape = widest(*(x.shape for x in (operands[:1] if form.op is put else operands)))
        return form.literal or Term(form.op, operands, form.params, shape, form.dtype)

    places = iter(variant.repeats)
    op, operands = form.op, [term_of(x, places) for x in form.inputs]
    if op in (INCREASE, put_at, add_at):  # these start from what the target holds
        operands.insert(0, Term(None, (), {}, shape, form.dtype))
        inputs[operands[0]] = views[-1]
    if op == COPY:
        op, params = broadcast, {"shape": shape}
    else:
        op, params = add if op == INCREASE else op, form.params
    result = Term(op, tuple(operands), params, shape, form.dtype)
    steps = fuse(lower(inputs, [(result, views[-1])]), [views[-1].buffer])
    template.kernels = cast(list[Kernel], schedule(steps, count))
    used = [view.buffer for kernel in template.kernels for view in kernel.views()]
    buffers = dict.fromkeys([*(view.buffer for view in views), *used])
    template.parameters = [buffer for buffer in buffers if buffer.is_scratch]
