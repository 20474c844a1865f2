"""Looking into a model: attention traces, word alignment and word vectors."""
