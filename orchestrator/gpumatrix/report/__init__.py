"""Reports, all made from the store."""
