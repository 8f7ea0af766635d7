"""The commands, one module per subject. `main.COMMANDS` says where each one is."""
