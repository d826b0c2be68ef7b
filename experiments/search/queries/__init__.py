"""The commands that ask a trained model: `suggest`, `propose` and `explore`."""
