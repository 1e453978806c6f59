"""Relays: a fixed set of ranks that meet at a store."""
