//! TCP over IPv4 and IPv6, without a clock or I/O.
