"""The machine's behaviour, which both engines share: routing, queues, randomness, counting."""
