"""Encoders and decoders, assembled from an architecture."""
