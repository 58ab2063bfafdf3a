"""Plumbing with no calculus in it: converting and copying arrays, and looking like one."""
