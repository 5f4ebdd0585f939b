"""Reconstruction, the oracle, verification, audits, traces and reports."""
