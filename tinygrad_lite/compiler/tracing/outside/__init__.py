"""All that a function has to do with the world outside it is checked on each call, or refused.

watch     sees each function that runs during a trace
mentions  reads the names in that function's code
walk      follows those names through variables and objects
facts     is what the walk writes down, for a compiled version to check
changes   finds and undoes what the trace changed
effects   puts off printing until after each call
"""
