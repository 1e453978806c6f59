"""The receiving side of a link."""
