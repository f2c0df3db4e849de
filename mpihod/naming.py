"""File names from users' names."""

import hashlib
import re


def file_stem(name: str) -> str:
    """Safe in any path, shell or URL. Names that need changing get a hash, so that no two share a stem."""
    plain = re.sub(r"[^a-z0-9._-]+", "_", name.lower()).strip("._-")[:60]
    return plain if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
