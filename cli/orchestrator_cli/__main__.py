from orchestrator_cli.main import main

main(prog_name="orchestrator")
