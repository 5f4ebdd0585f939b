"""How any part of the server turns a request down."""

import grpc


class Refusal(Exception):
    def __init__(self, code: grpc.StatusCode, details: str, retry_after: float = 0.0) -> None:
        super().__init__(details)
        self.code = code
        self.retry_after = retry_after


def invalid(details: str) -> Refusal:
    return Refusal(grpc.StatusCode.INVALID_ARGUMENT, details)
