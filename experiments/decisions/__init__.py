"""What a saved model says about a whole space of designs."""
