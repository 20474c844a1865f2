"""Text as people write it: its layout, sentences and protected spans, and checks on a translation. No model is here."""
