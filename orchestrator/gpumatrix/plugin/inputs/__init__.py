"""Observes what each test depends on, in the test's own process. ``InputsPlugin`` is the entry."""
