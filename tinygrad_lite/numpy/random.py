"""`numpy.random`, under the rule of `mirror.py`."""

from typing import TYPE_CHECKING

from ..mirror import mirror

if TYPE_CHECKING:
    from numpy.random import *  # noqa: F403

mirror(__name__)
