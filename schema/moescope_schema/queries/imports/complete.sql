INSERT INTO imports (digest, claimed, model, shift_s, first_s, last_s, is_complete)
SELECT digest, claimed, model, shift_s, first_s, last_s, 1
FROM imports
WHERE digest = {digest:String} AND model = {model:String} AND shift_s = {shift_s:Int64}
