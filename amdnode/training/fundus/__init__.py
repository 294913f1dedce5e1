"""The recipes of the models for photographs."""
