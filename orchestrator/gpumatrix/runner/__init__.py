"""Only the earlier name of the pytest plugin is left here."""
