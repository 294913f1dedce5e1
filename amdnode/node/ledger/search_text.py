"""What a search compares. SQLite knows the case of ASCII alone, and no accents, so the ledger keeps a plain copy."""

import unicodedata

# Letters whose mark Unicode does not set apart, and the apostrophe that word processors write.
_PLAIN = str.maketrans("øłđħı\N{RIGHT SINGLE QUOTATION MARK}", "oldhi'")


def search_text(*labels: str | None) -> str:
    """In lower case, and without accents."""
    letters = unicodedata.normalize("NFKD", " ".join(filter(None, labels))).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(_PLAIN)
