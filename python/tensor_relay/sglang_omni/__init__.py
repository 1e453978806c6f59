"""A relay and a stage for sglang-omni. It needs PyTorch. See docs/sglang-omni.md."""

from .loading import install, use_relay
from .relay import OmniRelay
from .stage import ServiceStage

__all__ = ["OmniRelay", "ServiceStage", "install", "use_relay"]
