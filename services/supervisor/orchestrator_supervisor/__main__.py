from orchestrator_supervisor.main import main

main(prog_name="orchestratord")
