"""What runs inside a test process, and the fork server that starts it."""
