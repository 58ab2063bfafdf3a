"""Ways to look at a graph: `draw`, `explain`, `formula` and `debug`. None changes a `.grad`."""
