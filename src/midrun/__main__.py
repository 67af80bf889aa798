from midrun.cli.main import main

main()
