"""The pieces that the built-in families share. Nodes are named as timm names their weights."""

from engine.nodes import Activation, BatchNormalization, Convolution, DepthwiseConvolution, Pooling
from engine.stream import Stream


def conv_bn(s: Stream, conv: str, bn: str, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> Stream:
    s.add(Convolution(channels, kernel, stride, kernel // 2, groups=groups), conv)
    return s.add(BatchNormalization(), bn)


def depthwise_bn(s: Stream, conv: str, bn: str, kernel: int, stride: int) -> Stream:
    return s.add(DepthwiseConvolution(kernel, stride, kernel // 2), conv).add(BatchNormalization(), bn)


def activate(s: Stream, kind: str) -> Stream:
    """The activation that timm keeps inside the batch norm before it."""
    return s.add(Activation(kind), f"{s.tail}.act")


def global_pool(s: Stream, name: str = "global_pool") -> Stream:
    return s.add(Pooling("average"), name)
