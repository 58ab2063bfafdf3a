"""`tl.scan`, `tl.while_loop` and `tl.cond` under `jit`: trace a body once, and make it one term."""
