std = "lua54"
read_globals = { "pktgen" }
max_line_length = 100
