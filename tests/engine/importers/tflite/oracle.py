"""LiteRT's answers, and how far ours are from them."""

from collections import Counter

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from engine.importers.tflite.file import TfliteFile
from engine.networks import describe


def litert(path, x, *, reference=True):
    """The interpreter after a run: with the reference kernels and every tensor kept, or with XNNPACK."""
    kernels = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF, "experimental_preserve_all_tensors": True}
    interpreter = Interpreter(str(path), num_threads=1, **(kernels if reference else {}))
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter


def answer(path, x, *, reference=True):
    interpreter = litert(path, x, reference=reference)
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def layer_errors(path, x, **options):
    """For each 8-bit layer, the most codes by which it differs from the reference kernel on that kernel's input."""
    interpreter, file = litert(path, x), TfliteFile(path)
    codes, seen = {}, Counter()
    for operator in file.operators:
        tensor = file.tensors[operator.outputs[0]]
        stem = tensor.name.partition(";")[0]
        name = f"{stem}.{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        codes[name if operator.kind == "QUANTIZE" else f"{name}.quantize"] = operator.outputs[0]
    values, errors = {}, {}
    for node in describe(path, **options).for_batch({}).graph:
        weights = {role: weight.load() for role, weight in node.weights.items()}
        with np.errstate(all="ignore"):
            y = x if node.op.type == "Input" else node.op.compute([values[name] for name in node.inputs], weights)
        if node.name in codes and (theirs := interpreter.get_tensor(codes[node.name])).size == y.size:
            # A cube's shape does not tell its layout.
            layouts = [theirs.transpose(0, 3, 1, 2), theirs] if theirs.ndim == 4 else [theirs]
            gaps = [(np.abs(y.astype(int) - z).max(), z) for z in layouts if z.shape == y.shape]
            gaps = gaps or [(np.abs(y.ravel().astype(int) - theirs.ravel()).max(), theirs.reshape(y.shape))]
            errors[node.name], y = min(gaps, key=lambda gap: gap[0])
        values[node.name] = y
    return errors
