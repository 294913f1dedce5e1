"""The ledger's tables. A change here needs a migration in migrations/versions."""

from amdnode.node.ledger.schema import deliveries, operation, review, studies  # noqa: F401 - they name one another
