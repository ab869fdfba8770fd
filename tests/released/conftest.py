from tests.released.program import released

__all__ = ["released"]
