"""Exporting a model in the format of transformers or of CTranslate2."""
