"""The `layby` command."""

import gc


def main() -> None:
    # Imports make many objects and hardly any garbage. Looking for it less often saves a fifth of the start.
    gc.set_threshold(20_000)
    from layby.cli.main import main as run

    run()


if __name__ == "__main__":
    main()
