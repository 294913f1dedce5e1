"""The daemon. It owns the network and the ledger; the console and the commands reach both through it."""
