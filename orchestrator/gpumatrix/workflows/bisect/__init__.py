"""The search for the commit that broke or slowed a test."""
