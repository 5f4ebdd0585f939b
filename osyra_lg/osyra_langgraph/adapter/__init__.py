"""The wrapper that emits claims as an agent runs.

    saver -> mirror -> outbox -> sender -> OME
               |         ^
               v         |
            ledger -> catch_up

A `put` is mapped on the spot and lands in the outbox. Whatever goes wrong with that, the ledger
knows which checkpoints are owed, and catch-up reads them back from the inner saver.
"""
