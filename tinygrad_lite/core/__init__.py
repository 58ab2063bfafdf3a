"""The engine. Read `op`, `value` and `backward` first; the other files serve those three."""
