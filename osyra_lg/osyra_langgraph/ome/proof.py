"""Proof of possession: the signature that goes with every request."""

import time

from google.protobuf.message import Message

from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.settings import Identity
from osyra_langgraph.ome.signing import sign_all, statement

PROOF_HEADER = "osyra-proof-bin"
RETRY_AFTER_HEADER = "osyra-retry-after-ms"
GRANT_ERROR = "OSY-AUTH-1071"


def prove(identity: Identity, method: str, *requests: Message) -> list[pb.Proof]:
    workspace_id, signer_did = identity.workspace_id, identity.signer_did
    proofs, texts = [], []
    for request in requests:
        proof = pb.Proof(
            workspace_id=workspace_id, signer_did=signer_did, signed_at_ns=time.time_ns()
        )
        proofs.append(proof)
        texts.append(signed_text(proof, method, request))
    for proof, signature in zip(proofs, sign_all(identity.signer, texts), strict=True):
        proof.signature = signature
    return proofs


def signed_text(proof: pb.Proof, method: str, request: Message) -> bytes:
    payload = request.SerializeToString(deterministic=True)
    return statement(
        "request", method, proof.workspace_id, proof.signer_did, proof.signed_at_ns, payload
    )
