"""Which recorded tests a change can affect. ``selection.select`` is the entry."""
