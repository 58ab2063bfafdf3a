"""The engine. To see how `(a * x + b).backward()` works, read in this order:

arithmetic  `*` and `+` are Ops: a function, with a rule for the derivative of each argument
value       `a * x` calls `record`, which computes the product and makes a Node of the step
node        a Node points at the Nodes of its inputs, and so the steps form a graph
backward    `backward` walks that graph from the result to the leaves
op          at each step, `Op.backward` applies the rules

Two files can wait: `saving` decides which arrays a Node keeps, and `recorder` is the one hook by
which the rest of the library takes over. Until then, read `current().record` as `record`,
`current().backward` as `backward`, and `current().resolve(value)` as `value`.

A few helpers from `arrays/` do nothing to a plain number. Of an array, `freeze` makes it read-only
so that it can be shared, `thaw` gives a copy that may be changed, and `snapshot` one that cannot.
"""
