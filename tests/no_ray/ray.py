"""Stands in for Ray while a fast test runs, in that process and in those that it starts."""

raise RuntimeError("a fast test cannot use Ray: mark it with @pytest.mark.slow")
