"""What each operator becomes, under ONNX's names and with its meanings. Other formats are translated into these."""
