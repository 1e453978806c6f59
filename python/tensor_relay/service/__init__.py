"""Servers with routes, and clients of a pool of them."""
