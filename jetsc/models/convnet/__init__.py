"""Earliness-Aware Deep Convolutional Networks."""

from jetsc.models.convnet.model import EAConvNet

__all__ = ["EAConvNet"]
