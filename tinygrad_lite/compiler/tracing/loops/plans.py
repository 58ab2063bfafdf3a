"""A traced body with all else that the op of its loop needs: its `Body`, and its results' kinds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....graph.bundles import Bundle
from ....loops import Course, Leaves
from ..terms import Term, constant, parameter, rebuild
from .bodies import TracedBody
from .terms import Body, with_check


class Plan:
    """Calling it takes one step. `run_loop` is the op, for the loops inside this one."""

    def __init__(
        self, traced: TracedBody, course: Course, rows: int, run_loop: Callable[..., Bundle]
    ) -> None:
        self.traced, self.course, self.run_loop = traced, course, run_loop
        self.carries, self.rows = len(traced.kinds), rows
        self.kinds = [*traced.kinds, *traced.result_kinds[self.carries :]]
        self.keeps_carries = any(kind.requires_grad for kind in self.kinds)
        self.kinds += traced.kinds * self.keeps_carries
        # The results that have derivatives, and those of them that are carried.
        self.followed = [k for k, kind in enumerate(self.kinds) if kind.requires_grad]
        self.moving = [k for k in self.followed if k < self.carries]

        n, parameters = self.carries, list(map(parameter, traced.terms))
        new = dict(zip(traced.terms, parameters, strict=True))
        results = rebuild(traced.results, new) + parameters[:n] * self.keeps_carries
        body = Body(
            tuple(parameters),
            frozenset(parameters[n : n + rows]),
            {p: k for k, p in enumerate(parameters[:n])},
            dict(enumerate(results)),
            results[0] if course.until_false else constant(np.True_),
            course.length,
            course.reverse,
            self,
        )
        self.flags: dict[Term, Term] = {}  # more carries, which start as False
        self.checks: dict[str, int] = {}  # for each of the trace's lists, the result that joins it
        for name, checks in traced.alarms._asdict().items():
            if checks:
                body, self.checks[name] = with_check(self.flags, body, rebuild(checks, new))
        self.body = body

    def __call__(self, args: Leaves) -> Leaves:
        return self.traced(args, self.run_loop) + args[: self.carries] * self.keeps_carries
