"""Static quantization: what convert() does when it is given `calibration`.

conversion.py runs the stages: capture, plan, quantizer and lowering. The result needs only model.py and what
that imports, so it runs without torchao.
"""
