"""The side that listens, and runs handlers."""
