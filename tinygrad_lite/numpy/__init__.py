"""NumPy, for programs that are to be differentiated: `import tinygrad_lite.numpy as np`.

Outside a transform or `jit`, and given no Value, this is NumPy. Inside, its new float arrays can
hold gradients. `mirror.py` has the general rule, and `_creation.py` the few exceptions. The `.pyi`
files here tell editors that the names are NumPy's.
"""

from ..mirror import mirror
from ._creation import *  # noqa: F403

mirror(__name__)
