"""Tasks around the engine: storing them, driving them, and the operations on them."""
