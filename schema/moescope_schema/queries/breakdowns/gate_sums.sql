arrayMap(reinterpretAsFloat32, gate_sum_bits)
