"""Commands that are built from several runs, or from the store: gate, bisect, history."""
