"""What a task's past says: its timeline, its trace and its handoffs.

All three are worked out when they are asked for, so a step pays nothing for them. `past`,
`categories`, `entries`, `cycles`, `anomalies` and `briefing` are pure functions of events and runs;
`reader` and `sieve` fetch as little as they can, and the other modules answer the operations.
"""
