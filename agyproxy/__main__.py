from agyproxy.cli import main

main()
