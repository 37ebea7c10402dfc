from taskq_cli.main import main

main()
