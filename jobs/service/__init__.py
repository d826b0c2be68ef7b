"""Follow a live cluster, and answer its users over HTTP.

The `web` process answers from the `store`, and imports nothing heavy. The `worker` process fills
the store from one of the `sources`, and starts a third process for `learning`.
"""
