"""Frozen foundation models, and the store that keeps their outputs."""

from survbind.encoders.open_clip_text import OpenClipText
from survbind.encoders.resnet import ResNet
from survbind.encoders.store import FeatureStore
from survbind.encoders.text import TextEncoder
from survbind.encoders.transformers_text import TransformersText

__all__ = ["FeatureStore", "OpenClipText", "ResNet", "TextEncoder", "TransformersText"]
