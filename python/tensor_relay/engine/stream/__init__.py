"""The state of named streams."""
