"""A fake OSYRA Memory: a real gRPC server over a SQLite store."""

from osyra_fake_ome.faults import Faults
from osyra_fake_ome.server import FakeOme

__all__ = ["FakeOme", "Faults"]
