"""Workers, the daemon and the native core. Producers import `tokenmill` instead."""
