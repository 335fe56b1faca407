arrayMap(bits -> reinterpretAsFloat32(bits), gate_sum_bits)
