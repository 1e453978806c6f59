"""Moves messages between two peers. It knows nothing of ranks, or of any one channel."""
