"""Make text from a saver or a store safe to show."""

import os
import re

_MASK = "***"
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)(\S+)(?=@)")
_NAMED_SECRET = re.compile(
    r"""((?:password|passwd|pwd|secret|token|(?:api|access|account)[_-]?key)['"]?\s*[=:]\s*)"""
    r"""('[^'\n]*'|"[^"\n]*"|[^\s&;'"]+)""",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"PASSWORD|PASSWD|SECRET|_PWD$|API_KEY$")
_SHORTEST_BARE_SECRET = 6  # Masking shorter ones everywhere would garble ordinary words.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def redact(text: str) -> str:
    """Mask passwords, and spell out characters that a terminal would act on."""
    text = _URL_PASSWORD.sub(rf"\1{_MASK}", text)
    text = _NAMED_SECRET.sub(rf"\1{_MASK}", text)
    for secret in _secrets_in_environment():
        text = text.replace(secret, _MASK)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _secrets_in_environment() -> list[str]:
    secrets = []
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name):
            secrets.append(value)
        elif in_url := _URL_PASSWORD.search(value):
            secrets.append(in_url[2])
    return [secret for secret in secrets if len(secret) >= _SHORTEST_BARE_SECRET]
