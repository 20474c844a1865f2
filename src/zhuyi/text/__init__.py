"""Text processing for translation that needs no model: layout, sentence splitting, protected spans and checks."""
