"""Runs the pipeline over a labelled folder, as the node would, and scores its results against the labels."""
