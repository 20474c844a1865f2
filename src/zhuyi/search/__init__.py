"""Decoding: beam search, greedy search and sampling. They use only the decoder protocol, and no architecture."""
