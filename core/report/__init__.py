"""What `motet status`, `compare` and `report` make of run folders. Nothing here imports torch."""

__all__: list[str] = []
