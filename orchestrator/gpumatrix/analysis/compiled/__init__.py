"""What to compile for a card that is not there, and what the results mean."""
