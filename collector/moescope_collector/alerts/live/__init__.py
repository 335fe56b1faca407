"""The parts that only a running collector has."""
