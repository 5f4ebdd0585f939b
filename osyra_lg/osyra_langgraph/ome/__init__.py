"""OSYRA Memory: its entries, wire protocol, client, signers and bundles."""
