"""The recipes of the models for OCT."""
