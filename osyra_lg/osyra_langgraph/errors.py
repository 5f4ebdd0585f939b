"""The errors that this package raises on purpose. Each message names its cause."""


class OsyraError(Exception):
    """Base of every error below."""


class ConfigurationError(OsyraError, ValueError):
    """A setting is missing or unusable."""


class SourceError(OsyraError):
    """A checkpoint store cannot be opened or lacks what was asked for."""


class UnreadableError(OsyraError):
    """Stored data cannot be decoded, or a checkpoint's messages cannot be worked out."""


class FormatError(OsyraError):
    """One of our own files or entries is malformed, or from a newer release."""


class SigningError(OsyraError):
    """The signer did not give a signature."""


class DeliveryError(OsyraError):
    """In `sync` mode: the checkpoint is stored, but OME has not acknowledged its claims."""


class ExportError(OsyraError):
    """A trace did not reach its collector."""


class OmeError(OsyraError):
    """A call to OME failed. Unless it is a `RejectedError`, it may succeed later."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RejectedError(OmeError):
    """OME will never accept this request as it is."""


class UnavailableError(OmeError):
    """OME is down, slow or rate-limiting."""


class AccessError(OmeError):
    """OME does not accept this signer for this call."""
