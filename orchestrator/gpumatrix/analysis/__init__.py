"""From results to verdicts. No I/O."""
