"""Analysis of a user's files with no node: the Python API, and the batch that `amdnode analyze` shares with it."""
