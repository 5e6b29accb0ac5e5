"""Prometheus: what is exported, for a scrape, a push or a backfill."""
