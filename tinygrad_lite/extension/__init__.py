"""Users' own ops."""

from .rules import elementwise, primitive

__all__ = ["elementwise", "primitive"]
