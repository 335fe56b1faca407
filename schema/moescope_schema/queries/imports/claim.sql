INSERT INTO imports (digest, claimed, model, shift_s, first_s, last_s, is_complete)
SELECT {digest:String}, now64(9), {model:String}, {shift_s:Int64}, {first_s:UInt32}, {last_s:UInt32}, 0
