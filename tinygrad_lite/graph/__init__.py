"""What the library wraps around the engine, whatever the ops are."""

from . import careful, inspection, pickling  # noqa: F401  # these complete the engine's defaults
