"""The folder that `python -m kern.fbgemm` puts on PYTHONPATH, for its sitecustomize.py."""
