"""Web pages, served from the store or written as one file."""
