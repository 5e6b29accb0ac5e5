"""Separate jobs make one run: each writes a bundle, and ``gpumatrix merge`` joins them."""
