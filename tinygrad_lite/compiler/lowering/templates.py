"""Lower a long program in linear time, by lowering only one assignment of each form.

That one becomes a template, and the others run its kernels on their own places. Where lengths or
strides change from step to step, as in `x[:i]`, the kernels take those as arguments too.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple, cast

import numpy as np

from ...nn.convolution import CONVOLUTIONS
from ...ops.products import matmul
from ...ops.views import select
from ...ops.writes import add_at, put, put_at
from ..tracing.terms import WRITES, Term
from .assignments import assignments
from .fuse import fuse
from .lower import lower
from .schedule import schedule
from .statements import Buffer, Kernel, Run, Shape, Step, Template, Varying, View, widest
from .versions import COPY, INCREASE, Assignment, Form, Place, version_of

# Up to here, a program is lowered whole, which fuses more.
MAX_WRITES, MAX_SLICES, MAX_TERMS = 24, 128, 5000
LARGE = 4096  # entries
THREADS_FROM = 2**15  # entries, in a template whose lengths vary
OWN_SHARE = 1 / 8  # a layout that this share of a form's assignments have gets its own template
TYPICAL = 128  # loops are laid out as if a length that varies were at least this

_Layout = tuple[Shape, Shape, np.dtype]  # a shape, strides and a dtype


class _Variant(NamedTuple):
    """Assignments that agree in this differ only in their addresses."""

    form: Form
    repeats: tuple[int, ...]  # for each of the form's leaves, the number of its place
    layouts: tuple[_Layout, ...]  # of the places, and then of the target


def is_repetitive(terms: list[Term]) -> bool:
    """Whether this looks like an unrolled loop, and not like a deep model."""
    if sum([term.op in WRITES for term in terms]) > MAX_WRITES:
        return True
    products = [t for t in terms if (t.op is matmul or t.op in CONVOLUTIONS) and t.size > LARGE]
    slices = {repr(t.params) for t in terms if t.op is select and t.inputs[0].size > LARGE}
    return len(slices) > MAX_SLICES or (len(terms) > MAX_TERMS and not products)


def lower_by_templates(
    terms: list[Term], inputs: dict[Term, View], outputs: list[tuple[Term, View]]
) -> list[Step | Run]:
    """Steps, fused and scheduled, that fill the outputs' views."""
    steps: list[Step | Run] = []
    templates: dict[_Variant, Template] = defaultdict(Template)
    for assignment in assignments(terms, inputs, outputs):
        if assignment.form is None:
            steps += _lower_alone(assignment)
            continue
        places = list(dict.fromkeys(assignment.leaves))
        repeats = tuple(map(places.index, assignment.leaves))
        places.append(Place(assignment.target, assignment.shape))
        layouts = tuple([(p.shape, p.view.strides, p.view.dtype) for p in places])
        template = templates[_Variant(assignment.form, repeats, layouts)]
        buffers = [version_of(place.view).memory for place in places]
        steps.append(Run(template, buffers, [place.view.offset for place in places]))
    runs = [step for step in steps if type(step) is Run]
    _fill_in(templates, Counter(run.template for run in runs))
    for template, buffers, offsets in runs:
        for buffer, parameter in zip(buffers, template.parameters, strict=False):
            buffer.margin = max(buffer.margin, parameter.margin)
        own = template.parameters[len(buffers) :]  # its scratch buffers
        buffers += own
        offsets += [0] * len(own)
    return steps


def _lower_alone(assignment: Assignment) -> list[Step]:
    def real(view: View) -> View:
        return view._replace(buffer=version_of(view).memory)

    assert assignment.alone
    term, results = assignment.alone
    pairs = zip(term.inputs, assignment.leaves, strict=True)
    inputs = {x: real(place.view) for x, place in pairs if x.shape or not x.is_constant}
    outputs = [(t, real(view)) for t, view in results]
    return schedule(fuse(lower(inputs, outputs), [view.buffer for _, view in outputs]))


def _fill_in(templates: dict[_Variant, Template], counts: Counter[Template]) -> None:
    """A common variant gets kernels of its own. The rare ones of a family share theirs."""
    families: dict[tuple[object, bool], dict[_Variant, Template]] = defaultdict(dict)
    for variant, template in templates.items():
        is_large = max(math.prod(shape) for shape, _, _ in variant.layouts) >= THREADS_FROM
        families[_family(variant), is_large][variant] = template
    for (_, is_large), family in families.items():
        total, rare = sum(counts[template] for template in family.values()), []
        for variant, template in family.items():
            if counts[template] >= OWN_SHARE * total or variant.form.is_rigid:
                template.kernels, template.parameters = _lower(variant, counts[template])
            else:
                rare.append(variant)
        if rare:
            general, varying = _general(rare)
            shared = _lower(general, total if is_large else 0)
            for k, variant in enumerate(rare):
                family[variant].kernels, family[variant].parameters = shared
                family[variant].numbers = [cases[k] for cases in varying]


def _family(variant: _Variant) -> object:
    """What is left of a variant without its lengths, and without the strides that leave gaps."""
    outlines = [
        (
            tuple(n > 1 for n in shape),
            tuple(s if abs(s) <= dtype.itemsize else None for s in strides),
        )
        for shape, strides, dtype in variant.layouts
    ]
    return variant.form, variant.repeats, *outlines


def _general(variants: list[_Variant]) -> tuple[_Variant, list[Shape]]:
    """One variant that covers these; and for each number that varies in it, what they have there.

    Numbers that are equal in each of them become one, so that shapes that fit together still do.
    """
    varying: dict[Shape, Varying] = {}

    def number(*cases: int) -> int:
        if len(set(cases)) == 1:
            return cases[0]
        return varying.setdefault(cases, Varying(max(*map(abs, cases), TYPICAL), len(varying)))

    def layout(*cases: _Layout) -> _Layout:
        shapes, strides, dtypes = zip(*cases, strict=True)
        return tuple(map(number, *shapes)), tuple(map(number, *strides)), dtypes[0]

    layouts = tuple(map(layout, *(variant.layouts for variant in variants)))
    return variants[0]._replace(layouts=layouts), list(varying)


def _lower(variant: _Variant, count: int) -> tuple[list[Kernel], list[Buffer]]:
    """Write the variant as terms over buffers of its own, and send those through the passes."""
    form, shape, inputs = variant.form, variant.layouts[-1][0], {}
    views = [
        View(Buffer(math.prod(shape) * dtype.itemsize, is_padded=True), dtype, 0, strides)
        for shape, strides, dtype in variant.layouts
    ]
    places = iter(variant.repeats)

    def term_of(form: Form) -> Term:
        if form.kind:
            k = next(places)
            term = Term(None, (), {}, variant.layouts[k][0], form.dtype)
            term.value, inputs[term] = form.kind(1), views[k]  # its type decides promotion
            return term
        operands = tuple(map(term_of, form.inputs))
        shape = widest(*(x.shape for x in (operands[:1] if form.op is put else operands)))
        return form.literal or Term(form.op, operands, form.params, shape, form.dtype)

    operands = list(map(term_of, form.inputs))
    if form.op in (INCREASE, put_at, add_at):  # these start from what the target holds
        operands.insert(0, Term(None, (), {}, shape, form.dtype))
        inputs[operands[0]] = views[-1]
    params = {"shape": shape} if form.op is COPY else form.params
    result = Term(form.op, tuple(operands), params, shape, form.dtype)
    steps = fuse(lower(inputs, [(result, views[-1])]), [views[-1].buffer])
    kernels = cast(list[Kernel], schedule(steps, count))
    used = [*views, *(view for kernel in kernels for view in kernel.views())]
    return kernels, list(dict.fromkeys(view.buffer for view in used if view.buffer.is_scratch))
