"""A machine's GPUs, as their vendors' libraries describe them."""
