"""The data folder: the SQLite ledger, and the files that it names."""
