"""Proof of possession: the signature that goes with every request."""

import time

from google.protobuf.message import Message

from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.settings import Identity
from osyra_langgraph.ome.signing import statement

PROOF_HEADER = "osyra-proof-bin"
RETRY_AFTER_HEADER = "osyra-retry-after-ms"
GRANT_ERROR = "OSY-AUTH-1071"


def prove(identity: Identity, method: str, request: Message) -> pb.Proof:
    proof = pb.Proof(
        workspace_id=identity.workspace_id,
        signer_did=identity.signer_did,
        signed_at_ns=time.time_ns(),
    )
    proof.signature = identity.signer.sign(signed_text(proof, method, request))
    return proof


def signed_text(proof: pb.Proof, method: str, request: Message) -> bytes:
    payload = request.SerializeToString(deterministic=True)
    return statement(
        "request", method, proof.workspace_id, proof.signer_did, proof.signed_at_ns, payload
    )
