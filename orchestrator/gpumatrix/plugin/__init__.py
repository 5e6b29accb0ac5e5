"""The pytest plugin: hooks, marks, fixtures, and rules under plain pytest."""
