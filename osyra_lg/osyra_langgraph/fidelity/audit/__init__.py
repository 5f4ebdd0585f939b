"""Finds the failures in a checkpoint store that LangGraph lets pass without an error."""

from osyra_langgraph.fidelity.audit.findings import AuditOptions, Finding, Kind
from osyra_langgraph.fidelity.audit.thread import audit_thread

__all__ = ["AuditOptions", "Finding", "Kind", "audit_thread"]
