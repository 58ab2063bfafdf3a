"""The engine. Take `(a * x + b).backward()`:

op          an Op is a function, with a rule for the derivative of each argument
arithmetic  the ops behind `*` and `+`
value       `a * x` calls `record`, which computes the product and makes a Node of the step
node        a Node points at the Nodes of its inputs, and so the steps form a graph
backward    `backward` walks that graph from the result to the leaves, applying the rules

Two files can wait: `saving` decides which arrays a Node keeps, and `recorder` is the one hook by
which the rest of the library takes over.
"""
