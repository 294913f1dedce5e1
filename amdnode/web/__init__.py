"""The console, health, metrics and STOW-RS."""
