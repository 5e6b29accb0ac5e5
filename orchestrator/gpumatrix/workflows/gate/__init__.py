"""The working tree against its merge base: what a change broke, fixed or slowed."""
