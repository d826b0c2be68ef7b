"""Discrete-event engines: a compiled one and a readable one, for closed and for open modes."""
