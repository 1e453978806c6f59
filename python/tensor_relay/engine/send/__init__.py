"""The sending side of a link."""
