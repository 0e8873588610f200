from maskloop.cli import main

main()
