"""The `osyra` command: parsing and printing only. Commands import their work when run."""
