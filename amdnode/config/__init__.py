"""The TOML file as typed, validated settings."""
