"""Settings as people type them, or as a shell reads them from a file."""

BOM = "\ufeff"


def trimmed(text: str) -> str:
    return text.replace(BOM, "").strip()
