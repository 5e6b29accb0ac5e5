"""Ray: start or join a cluster, find its devices and lease them."""

#: The thread that disconnects from Ray. It outlives its pool only if it is stuck.
LEAVING_THREAD = "leaving-ray"
