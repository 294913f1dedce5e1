"""Hands quiet studies to a worker, and records what comes back."""
