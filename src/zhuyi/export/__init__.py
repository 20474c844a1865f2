"""Writing a model in the layouts of transformers and CTranslate2."""
