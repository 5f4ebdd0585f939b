"""The wrapper that emits claims as an agent runs.

    saver -> mirror -> scribe -> outbox -> sender -> OME
               |         |         ^
               v         v         |
                 ledger ------> catch_up

A `put` only takes a view of its checkpoint; the scribe maps that into the outbox. Whatever goes
wrong with either, the ledger knows what is owed, and catch-up reads it back from the inner saver.
"""
