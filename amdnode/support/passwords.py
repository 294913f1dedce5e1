"""The console's passwords are kept only as salted scrypt hashes."""

import hashlib
import hmac
import secrets
import unicodedata


def hashed(password: str, salt: str | None = None) -> str:
    salt, typed = salt or secrets.token_hex(16), unicodedata.normalize("NFC", password).encode()
    return f"scrypt:{salt}:{hashlib.scrypt(typed, salt=bytes.fromhex(salt), n=2**14, r=8, p=5, dklen=32).hex()}"


def matches(password: str, stored: str) -> bool:
    return hmac.compare_digest(hashed(password, stored.split(":")[1]), stored)
