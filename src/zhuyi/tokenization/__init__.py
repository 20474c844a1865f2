"""Tokenizers: zhuyi's own, and those of pretrained models, behind one interface."""
