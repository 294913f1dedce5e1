"""How results go out: an outbox for each destination."""
