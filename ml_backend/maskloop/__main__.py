from maskloop.cli import main
from maskloop.processes import end_with_parent

if __name__ == "__main__":
    end_with_parent()
    main()
