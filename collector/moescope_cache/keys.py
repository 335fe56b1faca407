"""The names of the keys, which docs/cache.md describes."""

MODEL, META = "routing:", "routing_meta:"  # and a digest
INDEX, VECTORS, LENGTH = "routing_index:", "routing_vectors:", "routing_length:"  # and a scope
STATE = "routing_state:"  # and a model
SCOPES = "routing_scopes"
