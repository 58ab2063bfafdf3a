"""Ways to look at a graph: `draw`, `explore`, `explain`, `formula` and `debug`.

None changes a `.grad`. A picture is made in stages: `reading` gets the numbers, `layers` finds the
calls and repeats, `cards` folds the ops, `faces` and `plots` fill the cards, `scene` joins them,
and `detail` chooses how much to show. `draw` and `explore` each render a scene.
"""
