"""What all commands share: their options, their help and their output."""
