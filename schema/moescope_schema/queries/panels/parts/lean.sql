-- How far these picks lie from the old routing in the direction of the change, where all the traffic now is 1.
sum(arrayDotProduct(tokens / arraySum(tokens) - before, change)) / nullIf(sum(arrayDotProduct(change, change)), 0)
