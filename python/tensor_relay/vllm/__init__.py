"""Weight updates for vLLM: its plug-in, and a trainer's push. See docs/vllm.md."""

from .plugin import register
from .push import PushError, ServerState, push_weights

__all__ = ["PushError", "ServerState", "push_weights", "register"]
