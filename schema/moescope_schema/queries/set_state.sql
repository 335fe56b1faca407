INSERT INTO store_state (name, value) SELECT {name:String}, {value:UInt32}
