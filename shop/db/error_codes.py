"""What a database's error means."""


def is_deadlock(error: BaseException) -> bool:
    return _has_code(error, "40001", "40P01", 1205, 1213)


def is_read_only(error: BaseException) -> bool:
    return _has_code(error, "25006", 1290, 1792, 1836)


def is_forbidden(error: BaseException) -> bool:
    return _has_code(error, "42501", 1142, 1143)


def _has_code(error: BaseException, *codes: str | int) -> bool:
    """PostgreSQL's state, or MySQL's number."""
    cause = getattr(error, "orig", error)
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    return any(code in codes for code in (state, *getattr(cause, "args", ())[:1]))
