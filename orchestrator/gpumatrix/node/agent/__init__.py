"""A run's agent on a node: leases, shipped trees, and the supervision of workers."""
