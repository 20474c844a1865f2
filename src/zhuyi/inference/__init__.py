"""Loading a model, generating and scoring tokens with it, and the flags on its results."""
