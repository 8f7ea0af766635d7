from orchestrator_core.storage.database import run_migrations

run_migrations()
