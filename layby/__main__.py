from layby.cli.main import main

main()
