arrayMap((count, gate) -> count * reinterpretAsFloat32(gate), token_counts, gate_bits)
