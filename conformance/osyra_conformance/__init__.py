"""The pytest plugin behind `pytest --osyra-conformance`."""
