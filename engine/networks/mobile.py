"""Networks of inverted residuals: MobileNetV2 (Sandler et al., 2018), MobileNetV3 (Howard et al., 2019) and
EfficientNet (Tan and Le, 2019)."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from engine.networks.layers import activate, conv_bn, depthwise_bn, global_pool
from engine.nodes import Activation, Convolution, Eltwise, Flatten, FullyConnected
from engine.stream import Stream


class Stage(NamedTuple):
    """`repeats` blocks, of which only the first has the stride."""

    kernel: int
    expansion: float
    channels: int
    repeats: int
    stride: int
    squeeze: bool
    activation: str


SE, NO = True, False
RE, R6, HS, SI = "relu", "relu6", "hard_swish", "silu"
Table = tuple[tuple[Stage, ...], ...]
"""Rows, grouped into timm's stages."""

# fmt: off
#        kernel  t     c   n  s
V2: Table = (
    (Stage(3,      1,    16, 1, 1, NO, R6),),
    (Stage(3,      6,    24, 2, 2, NO, R6),),
    (Stage(3,      6,    32, 3, 2, NO, R6),),
    (Stage(3,      6,    64, 4, 2, NO, R6),),
    (Stage(3,      6,    96, 3, 1, NO, R6),),
    (Stage(3,      6,   160, 3, 2, NO, R6),),
    (Stage(3,      6,   320, 1, 1, NO, R6),),
)
V3_LARGE: Table = (
    (Stage(3,      1,    16, 1, 1, NO, RE),),
    (Stage(3,      4,    24, 1, 2, NO, RE),
     Stage(3,      3,    24, 1, 1, NO, RE)),
    (Stage(5,      3,    40, 3, 2, SE, RE),),
    (Stage(3,      6,    80, 1, 2, NO, HS),
     Stage(3,      2.5,  80, 1, 1, NO, HS),
     Stage(3,      2.3,  80, 2, 1, NO, HS)),
    (Stage(3,      6,   112, 2, 1, SE, HS),),
    (Stage(5,      6,   160, 3, 2, SE, HS),),
)
V3_SMALL: Table = (
    (Stage(3,      1,    16, 1, 2, SE, RE),),
    (Stage(3,      4.5,  24, 1, 2, NO, RE),
     Stage(3,      3.67, 24, 1, 1, NO, RE)),
    (Stage(5,      4,    40, 1, 2, SE, HS),
     Stage(5,      6,    40, 2, 1, SE, HS)),
    (Stage(5,      3,    48, 2, 1, SE, HS),),
    (Stage(5,      6,    96, 3, 2, SE, HS),),
)
B0: Table = (
    (Stage(3,      1,    16, 1, 1, SE, SI),),
    (Stage(3,      6,    24, 2, 2, SE, SI),),
    (Stage(5,      6,    40, 2, 2, SE, SI),),
    (Stage(3,      6,    80, 3, 2, SE, SI),),
    (Stage(5,      6,   112, 3, 1, SE, SI),),
    (Stage(5,      6,   192, 4, 2, SE, SI),),
    (Stage(3,      6,   320, 1, 1, SE, SI),),
)
# fmt: on


def eights(channels: float) -> int:
    """The nearest multiple of 8 that loses at most a tenth."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels else rounded


@dataclass(frozen=True)
class MobileNet:
    """MobileNetV2 and EfficientNet: a table, scaled in width and depth."""

    table: Table
    activation: str
    stem: int
    head: int
    width: float = 1.0
    depth: float = 1.0
    fixed_ends: bool = False
    """Whether the first and last stages keep their depth."""

    classifier = "classifier"

    def build(self, s: Stream, classes: int) -> None:
        activate(conv_bn(s, "conv_stem", "bn1", self.stem, 3, 2), self.activation).stage("stem")
        for stage, rows in enumerate(self.table):
            depth = 1 if self.fixed_ends and stage in (0, len(self.table) - 1) else self.depth
            for block, row in enumerate(_blocks(rows, depth)):
                self._block(s, f"blocks.{stage}.{block}", row)
            s.stage(f"blocks.{stage}")
        self._head(s)
        s.add(Flatten(), "flatten").add(FullyConnected(classes), self.classifier)

    def _head(self, s: Stream) -> None:
        global_pool(activate(conv_bn(s, "conv_head", "bn2", self.head), self.activation))

    def _excitation(self, narrow: int, wide: int) -> tuple[int, str, str]:
        """Squeeze-and-excite's channels, activation and gate, in a block that widens `narrow` to `wide`."""
        return round(narrow / 4), self.activation, "sigmoid"

    def _block(self, s: Stream, name: str, row: Stage) -> None:
        shortcut, narrow, channels = s.branch(), s.shape[1], eights(row.channels * self.width)
        norms = (f"{name}.bn{i}" for i in (1, 2, 3))
        expands = row.expansion > 1
        if expands:
            activate(conv_bn(s, f"{name}.conv_pw", next(norms), eights(narrow * row.expansion)), row.activation)
        activate(depthwise_bn(s, f"{name}.conv_dw", next(norms), row.kernel, row.stride), row.activation)
        if row.squeeze:
            _squeeze_and_excite(s, f"{name}.se", *self._excitation(narrow, s.shape[1]))
        conv_bn(s, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", next(norms), channels)
        if row.stride == 1 and narrow == channels:
            s.add(Eltwise("add"), f"{name}.add", shortcut)


class MobileNetV3(MobileNet):
    """Pools before its widest layer, and has a cheaper squeeze-and-excite."""

    def _head(self, s: Stream) -> None:
        stage, channels = f"blocks.{len(self.table)}", eights(6 * self.table[-1][-1].channels * self.width)
        for block in range(math.ceil(self.depth)):
            activate(conv_bn(s, f"{stage}.{block}.conv", f"{stage}.{block}.bn1", channels), self.activation)
        s.stage(stage)
        global_pool(s).add(Convolution(self.head, bias=True), "conv_head").add(Activation(self.activation), "act2")

    def _excitation(self, narrow: int, wide: int) -> tuple[int, str, str]:
        return eights(wide / 4), "relu", "hard_sigmoid"


def _squeeze_and_excite(s: Stream, name: str, channels: int, activation: str, gate: str) -> None:
    gains = global_pool(s.branch(), f"{name}.pool")
    gains.add(Convolution(channels, bias=True), f"{name}.conv_reduce").add(Activation(activation), f"{name}.act1")
    gains.add(Convolution(s.shape[1], bias=True), f"{name}.conv_expand").add(Activation(gate), f"{name}.gate")
    s.add(Eltwise("mul"), f"{name}.mul", gains)


def _blocks(rows: tuple[Stage, ...], depth: float) -> list[Stage]:
    """A row for each block of a stage. As in timm, extra depth is shared out from the last row back."""
    unscaled = sum(row.repeats for row in rows)
    left = math.ceil(unscaled * depth)
    blocks: list[Stage] = []
    for row in reversed(rows):
        count = max(1, round(row.repeats / unscaled * left))
        blocks[:0] = [row, *[row._replace(stride=1)] * (count - 1)]
        unscaled, left = unscaled - row.repeats, left - count
    return blocks


def _v2(width: float) -> MobileNet:
    return MobileNet(V2, R6, eights(32 * width), max(1280, eights(1280 * width)), width)


def _v3(table: Table, head: int, width: float, depth: float = 1.0) -> MobileNet:
    return MobileNetV3(table, HS, 16 if width < 0.75 else eights(16 * width), head, width, depth)


def _efficientnet(width: float, depth: float) -> MobileNet:
    return MobileNet(B0, SI, eights(32 * width), eights(1280 * width), width, depth)


ARCHITECTURES = {
    "mobilenetv2_035": _v2(0.35),
    "mobilenetv2_050": _v2(0.5),
    "mobilenetv2_075": _v2(0.75),
    "mobilenetv2_100": _v2(1.0),
    "mobilenetv2_140": _v2(1.4),
    "mobilenetv2_110d": replace(_v2(1.0), width=1.1, depth=1.2, fixed_ends=True),
    "mobilenetv2_120d": replace(_v2(1.0), width=1.2, depth=1.4, fixed_ends=True),
    "mobilenetv3_small_050": _v3(V3_SMALL, 1024, 0.5),
    "mobilenetv3_small_075": _v3(V3_SMALL, 1024, 0.75),
    "mobilenetv3_small_100": _v3(V3_SMALL, 1024, 1.0),
    "mobilenetv3_large_075": _v3(V3_LARGE, 1280, 0.75),
    "mobilenetv3_large_100": _v3(V3_LARGE, 1280, 1.0),
    "mobilenetv3_large_150d": _v3(V3_LARGE, 1280, 1.5, 1.2),
    "efficientnet_b0": _efficientnet(1.0, 1.0),
    "efficientnet_b1": _efficientnet(1.0, 1.1),
    "efficientnet_b2": _efficientnet(1.1, 1.2),
    "efficientnet_b3": _efficientnet(1.2, 1.4),
    "efficientnet_b4": _efficientnet(1.4, 1.8),
    "efficientnet_b5": _efficientnet(1.6, 2.2),
    "efficientnet_b6": _efficientnet(1.8, 2.6),
    "efficientnet_b7": _efficientnet(2.0, 3.1),
    "efficientnet_b8": _efficientnet(2.2, 3.6),
}
