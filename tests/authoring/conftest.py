from tests.manifest.conftest import load, write

__all__ = ["load", "write"]
