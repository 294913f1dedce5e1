"""Runs the pipeline in a child process, or on Dask."""
