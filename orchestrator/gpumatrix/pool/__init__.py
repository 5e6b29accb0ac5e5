"""Ray: start or join a cluster, find its devices and lease them."""
