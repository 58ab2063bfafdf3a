"""NumPy, for programs that are to be differentiated: `import tinygrad_lite.numpy as np`.

Outside a transform or `jit`, and given no Value, this is NumPy. Inside, its new float arrays can
hold gradients. `mirror.py` has the general rule, and `_creation.py` the few exceptions.
"""

from typing import TYPE_CHECKING

from ..mirror import mirror

if TYPE_CHECKING:
    from numpy import *  # noqa: F403

    from . import fft, linalg, random  # type: ignore[no-redef]  # noqa: F401
else:
    from ._creation import *  # noqa: F403

mirror(__name__)
