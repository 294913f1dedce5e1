def results() -> None:
    raise NotImplementedError
