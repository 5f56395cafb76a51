"""Dynamic sizes in a traced module: the arithmetic on them, and what tracing assumed about them."""
