from tokenmill_worker.run.placement import place

__all__ = ["place"]
