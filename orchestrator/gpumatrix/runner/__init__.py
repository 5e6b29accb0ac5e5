"""What runs on a node: pytest processes, their supervision, and the pytest plugin."""
