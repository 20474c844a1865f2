"""Turning a decoder into text. Search knows the decoder protocol and no architecture."""
