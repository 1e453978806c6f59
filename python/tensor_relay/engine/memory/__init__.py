"""Host and GPU memory, and the tensors on it."""
