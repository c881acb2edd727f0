"""Frozen foundation models, and the store that keeps their outputs."""

from survbind.encoders.open_clip_text import OpenClipText
from survbind.encoders.resnet import ResNet
from survbind.encoders.sam_med3d import SamMed3D
from survbind.encoders.store import FeatureStore
from survbind.encoders.text import TextEncoder
from survbind.encoders.tiles import OpenClipTiles, TileEncoder, TimmTiles, TransformersTiles
from survbind.encoders.transformers_text import TransformersText
from survbind.encoders.volumes import SliceWise, VolumeEncoder

__all__ = [
    "FeatureStore",
    "OpenClipText",
    "OpenClipTiles",
    "ResNet",
    "SamMed3D",
    "SliceWise",
    "TextEncoder",
    "TileEncoder",
    "TimmTiles",
    "TransformersText",
    "TransformersTiles",
    "VolumeEncoder",
]
