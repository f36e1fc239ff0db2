import urllib.request


def fetch(url: str, reason: str) -> bytes:
    """Download ``url``. ``reason`` starts the error if that fails."""
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.read()
    except OSError as error:
        raise OSError(f"{reason}, and {url} failed: {error}") from error
