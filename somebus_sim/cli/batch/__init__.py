"""The commands under `somebus jobs`."""
