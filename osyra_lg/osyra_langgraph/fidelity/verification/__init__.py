"""Compares OME with what LangGraph stored, for `osyra verify` and for the conformance suites."""
