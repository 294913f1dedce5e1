"""Measures the shipped pipeline on the public images, and writes the accuracy tables of docs/models.md."""
