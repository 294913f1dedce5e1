def find() -> None:
    raise NotImplementedError
