from swanpath.cli.main import main

main()
