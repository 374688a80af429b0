"""A seeded mutation fuzzer for every parser in tcpdiag."""
