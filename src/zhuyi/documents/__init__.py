"""Document formats: each module takes the texts to translate out of a file, and puts their translations back in."""
