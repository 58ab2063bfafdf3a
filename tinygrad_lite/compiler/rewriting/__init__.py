"""Pass 2: replace terms by cheaper ones that give the same numbers."""
