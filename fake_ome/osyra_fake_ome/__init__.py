"""A fake OSYRA Memory: a real gRPC server over a SQLite store."""
