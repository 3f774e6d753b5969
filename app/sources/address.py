"""Stream addresses, which may carry a password before the host, in the query or even in the path."""

import re

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def is_address(text: str) -> bool:
    return bool(_SCHEME.match(text))


def shown_address(url: str) -> str:
    """Scheme, host, and the path up to any part that may be secret. An address that is unchanged is safe to store."""
    scheme, _, rest = url.partition("://")
    # People paste passwords without escaping them, so everything up to the last @ goes.
    before, _, rest = rest.rpartition("@")
    if re.search("[/?].*=", before):  # That @ may lie inside a password in the query.
        return f"{scheme}://…"
    host, slash, path = re.split(r"[?#;]", rest)[0].partition("/")
    return f"{scheme}://{host}{slash}{'…' if re.search('[=&:]', path) else path}"
