"""auditd: it copies each service's audit outbox into one hash chain, and answers queries."""
