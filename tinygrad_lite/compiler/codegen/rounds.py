"""Write a kernel that repeats itself, and hands numbers from round to round in registers."""

from __future__ import annotations

from ...core.node import history
from ..lowering.recurrences import Handover
from ..lowering.statements import Expr, Kernel
from .emit import Emitter, Scope, Totals


class RoundsEmitter(Emitter):
    def _collect(self, e: Expr) -> None:
        if e not in self.axes:
            for x in history([e], lambda x: x not in self.axes):  # too deep for a recursion
                super()._collect(x)

    def _nest(self, depth: int, scope: Scope, lanes: int, totals: Totals) -> Totals:
        *handovers, again = (s for s in self.kernel.stores if isinstance(s, Handover))
        first: Scope = {}
        for e in history(handover.target for handover in handovers):
            self._collect(e)
            first[e] = self._expression(e, first, 1)
        self.lines += ["  br label %round", "round:"]
        head = len(self.lines)
        scope = {h.target: first[h.target]._replace(name=self.line("")) for h in handovers}
        self.depths |= dict.fromkeys([*handovers, again], -1)  # so that they are not stored
        super()._nest(0, scope, 1, {})
        for k, handover in enumerate(handovers, head):
            start, later = first[handover.target], scope[handover.value]
            self.lines[k] += f"phi {start.type} [{start.name}, %entry], [{later.name}, %round]"
        self.lines += [f"  br {scope[again.value]}, label %round, label %done", "done:"]
        return {}


def emitter_of(kernel: Kernel) -> Emitter:
    return (RoundsEmitter if isinstance(kernel.stores[-1], Handover) else Emitter)(kernel)
