"""SciPy, with a `special`, a `stats` and a `linalg` that take Values. Given none, they are SciPy.

from tinygrad_lite.scipy import linalg, special, stats
"""

from ..mirror import mirror

mirror(__name__)
