"""The workers' side of the built-in variants. None of it imports torch before the project has."""
