"""The side that dials, and chooses a server for each call."""
