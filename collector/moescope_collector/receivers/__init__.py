"""Turn what engines send into windows."""
