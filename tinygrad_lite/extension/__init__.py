"""Users' own ops."""

from .custom import custom_gradient
from .recomputing import recompute
from .rules import elementwise, primitive

__all__ = ["custom_gradient", "elementwise", "primitive", "recompute"]
