"""The driver of the kit that `make gpu-bundle` builds. It checks, times and tunes kern on a GPU host.

The commands never import PyTorch. They leave all work on the card to processes that they watch, so that a
crash or a hang costs one case and not the run. worker.py is where those processes start.
"""
