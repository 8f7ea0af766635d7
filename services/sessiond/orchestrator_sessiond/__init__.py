"""sessiond: the states, writer leases and transcripts of sessions. Workers hold the terminals."""
